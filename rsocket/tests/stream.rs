//! Two streams over queues in memory, and peers that lie.

use std::{cell::RefCell, collections::VecDeque};

use fastrand::Rng;
use hex_literal::hex;
use iwarp_rsocket::*;

const TABLE: u32 = 1;
const RING: u32 = 2;
const BASE: u64 = 0x1000;

struct Memory(RefCell<Vec<u8>>);

impl Table for Memory {
    fn load(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.0.borrow()[offset..].first_chunk().unwrap())
    }

    fn clear(&self, offset: usize) {
        self.0.borrow_mut()[offset..][..8].fill(0);
    }
}

enum Post {
    Write(Place, Vec<u8>),
    Send(Word),
}

struct End {
    stream: Stream,
    table: Memory,
    ring: Vec<u8>,
    /// What the peer has posted, and has yet to arrive.
    input: VecDeque<Post>,
    written: Vec<u8>,
    read: Vec<u8>,
}

fn terms(credits: u16, ring: u32) -> Terms {
    let place = |key, len| Place { address: BASE, key, len };
    Terms { lingers: true, ..Terms::new(credits, 2, place(TABLE, 0), place(RING, ring)) }
}

impl End {
    fn new(own: &Terms, peers: &Terms) -> Self {
        Self {
            stream: Stream::new(own, &Terms::parse(&peers.encode()).unwrap()),
            table: Memory(vec![0; table_len(own.map_slots)].into()),
            ring: vec![0; 2 * own.first_buffer.len as usize],
            input: VecDeque::new(),
            written: Vec::new(),
            read: Vec::new(),
        }
    }

    fn post_controls(&mut self, peer: &mut Self) {
        while let Some(Control { entry, word }) = self.stream.next_control() {
            peer.input.extend(entry.map(|entry| Post::Write(entry.place, entry.to_vec())));
            peer.input.push_back(Post::Send(word));
        }
    }

    fn write(&mut self, peer: &mut Self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.stream.room())];
        if !bytes.is_empty() {
            let (place, word) = self.stream.write(bytes.len());
            peer.input.extend([Post::Write(place, bytes.to_vec()), Post::Send(word)]);
            self.written.extend(bytes);
        }
    }

    fn read(&mut self, most: usize) {
        let unread = &self.ring[self.stream.unread(0)];
        self.read.extend(&unread[..most.min(unread.len())]);
        self.stream.consume(most.min(unread.len()));
    }

    fn deliver(&mut self) -> Result<(), Violation> {
        match self.input.pop_front() {
            Some(Post::Write(Place { address, key, .. }, bytes)) => {
                let memory = if key == RING { &mut self.ring } else { self.table.0.get_mut() };
                memory[(address - BASE) as usize..][..bytes.len()].copy_from_slice(&bytes);
                Ok(())
            }
            Some(Post::Send(word)) => self.stream.arrived(&word.encode(), &self.table),
            None => Ok(()),
        }
    }

    fn unread_sends(&self) -> usize {
        self.input.iter().filter(|post| matches!(post, Post::Send(_))).count()
    }
}

/// Delivers all, and has both read all.
fn settle([a, b]: &mut [End; 2]) {
    loop {
        a.post_controls(b);
        b.post_controls(a);
        if [&a, &b].iter().all(|end| end.input.is_empty() && end.stream.unread_len() == 0) {
            return;
        }
        for end in [&mut *a, &mut *b] {
            end.deliver().unwrap();
            end.read(usize::MAX);
        }
    }
}

#[test]
fn every_byte_arrives_and_no_send_lacks_a_receive() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let all = [(); 2].map(|()| Terms {
            lingers: rng.bool(),
            ..terms(rng.u16(MIN_CREDITS..40), 2 * rng.u32(1..400))
        });
        let mut ends = [End::new(&all[0], &all[1]), End::new(&all[1], &all[0])];
        // The first run takes the count of credits around.
        let (steps, longest) = if seed == 0 { (2_000_000, 1) } else { (3000, 1 << rng.u8(..9)) };
        let mut is_deaf = [false; 2];
        for _ in 0..steps {
            let side = rng.usize(..2);
            let [end, peer] = ends.get_disjoint_mut([side, 1 - side]).unwrap();
            match rng.u16(..400) {
                0 => is_deaf[side] ^= true,
                1..100 => end.write(peer, &[rng.u8(..); 256][..rng.usize(1..=longest)]),
                100..150 => end.read(rng.usize(..300)),
                _ if is_deaf[side] => {}
                _ => end.deliver().unwrap(),
            }
            end.post_controls(peer);
            // librdmacm has no more receives than that, and two words may yet end the stream.
            assert!(peer.unread_sends() + 2 <= all[1 - side].credits.into(), "seed {seed}");
        }
        settle(&mut ends);
        assert!(ends.iter().all(|end| end.stream.room() > 0), "seed {seed} has stalled");
        assert!(ends[0].read == ends[1].written && ends[1].read == ends[0].written, "seed {seed}");
        assert!(seed > 0 || ends[0].written.len() > 1 << 16);
    }
}

fn pair() -> [End; 2] {
    let mut ends = [(); 2].map(|()| End::new(&terms(16, 100), &terms(16, 100)));
    settle(&mut ends);
    ends
}

#[test]
fn a_reader_that_stops_holds_the_writer_to_its_ring() {
    let [mut writer, mut reader] = pair();
    for _ in 0..1000 {
        writer.write(&mut reader, b"x");
        reader.deliver().unwrap();
        reader.post_controls(&mut writer);
        writer.deliver().unwrap();
    }
    assert_eq!((writer.written.len(), reader.stream.unread_len()), (100, 100));
}

#[test]
fn a_peer_that_does_not_linger_hears_nothing_while_it_could_be_closing() {
    let (hasty, own) = (Terms { lingers: false, ..terms(100, 100) }, terms(100, 100));
    let mut ends = [End::new(&hasty, &own), End::new(&own, &hasty)];
    for (len, room) in [(49, 1), (1, 50), (20, 30), (30, 50)] {
        let [writer, reader] = &mut ends;
        writer.write(reader, &vec![0; len]);
        while !reader.input.is_empty() {
            reader.deliver().unwrap();
        }
        reader.read(usize::MAX);
        reader.post_controls(writer);
        assert_eq!(writer.input.is_empty(), room < 50);
        settle(&mut ends);
        assert_eq!(ends[0].stream.room(), room);
    }
}

#[test]
fn one_direction_outlives_the_other() {
    let mut ends = pair();
    ends[0].stream.shut_down(false, true);
    settle(&mut ends);
    assert!(ends[1].stream.is_done_reading() && ends[0].stream.room() == 0);
    for _ in 0..10 {
        let [a, b] = &mut ends;
        b.write(a, &[1; 50]);
        settle(&mut ends);
    }
    assert_eq!(ends[0].read.len(), 500);
    ends[0].stream.shut_down(true, false);
    settle(&mut ends);
    assert!(ends.iter().all(|end| end.stream.is_finished() && end.stream.is_done_writing()));
}

#[test]
fn mappings_take_the_peers_slots_and_are_found_by_offset() {
    let (mut ends, place) = (pair(), Place { address: 0x9000, key: 9, len: 10 });
    let first = ends[0].stream.map(100, place).unwrap();
    ends[0].stream.map(u64::MAX - 1, place).unwrap();
    assert_eq!((ends[0].stream.map(0, place), ends[0].stream.room()), (None, 0));
    settle(&mut ends);
    let found = [99, 107, 110, u64::MAX].map(|offset| ends[1].stream.locate(offset));
    let rest =
        |skip: u32| Some(Place { address: 0x9000 + u64::from(skip), len: 10 - skip, ..place });
    assert_eq!(found, [None, rest(7), None, rest(1)]);
    for offset in 0..100 {
        ends[0].stream.unmap(first);
        assert_eq!(ends[0].stream.map(offset, place), Some(first));
        settle(&mut ends);
        assert_eq!(ends[1].stream.locate(offset), Some(place));
    }
}

#[test]
fn a_lie_is_a_violation() {
    let cases: [(&[Word], &str); 8] = [
        (&[Word::Data(0)], "no bytes"),
        (&[Word::Data(60), Word::Data(41)], "room"),
        (&[Word::Data(1); 17], "without a credit"),
        (&[Word::Credits(17)], "more than it has"),
        (&[Word::Credits(15)], "takes credits back"),
        (&[Word::Credits(16); 6], "no cause"),
        (&[Word::Mapped(2)], "beyond"),
        (&[Word::Shutdown, Word::Data(1)], "after its shutdown"),
    ];
    for (words, why) in cases {
        let [mut end, _] = pair();
        let (last, fine) = words.split_last().unwrap();
        fine.iter().for_each(|word| end.stream.arrived(&word.encode(), &end.table).unwrap());
        let violation = end.stream.arrived(&last.encode(), &end.table).unwrap_err().to_string();
        assert!(violation.contains(why), "{violation}");
    }
    assert!(
        [&[0; 3][..], &[0; 5], &hex!("00000020"), &hex!("030000e0")]
            .map(Word::parse)
            .iter()
            .all(Result::is_err)
    );
}

#[test]
fn random_words_and_tables_never_lead_outside_the_ring() {
    for seed in 0..3000 {
        let (mut rng, [mut end, _]) = (Rng::with_seed(seed), pair());
        loop {
            rng.fill(end.table.0.get_mut());
            let word = rng.choice([0, 4, 6, 7]).unwrap() << 29 | rng.u32(..24);
            if end.stream.arrived(&word.to_le_bytes(), &end.table).is_err() {
                break;
            }
            end.read(rng.usize(..30));
            end.stream.locate(rng.u64(..));
            let room = end.stream.room();
            (room > 0).then(|| end.stream.write(rng.usize(room / 2 + 1..=room)));
            while end.stream.next_control().is_some() {}
            assert!(end.stream.unread_len() <= end.ring.len());
        }
    }
}

#[test]
fn terms_and_words_have_the_layout_of_librdmacm() {
    let place = |address, key, len| Place { address, key, len };
    let terms = Terms::new(384, 600, place(0x1122, 0x33, 0), place(0x4455, 0x66, 0x2_0000));
    let bytes = hex!(
        "01 02 0180 000000 82  0000000000001122 00000033 00000002  0000000000004455 00000066 00010000"
    );
    assert_eq!((terms.encode(), terms.map_slots), (bytes.to_vec(), 512));
    assert_eq!(Terms::parse(&[&bytes[..], &[0; 16]].concat()), Ok(terms));
    for (at, value, refusal) in
        [(0, 2, Refusal::Foreign), (1, 3, Refusal::BigEndian), (23, 1, Refusal::Unusable)]
    {
        let mut changed = bytes;
        changed[at] = value;
        assert_eq!(Terms::parse(&changed), Err(refusal));
    }
    assert_eq!(Terms::parse(&bytes[..39]), Err(Refusal::Foreign));
    assert_eq!(
        [Word::Data(5).encode(), Word::Shutdown.encode()],
        [hex!("05000000"), hex!("020000e0")]
    );
    assert_eq!(Word::parse(&hex!("07000180")), Ok(Word::Credits(7)));
}
