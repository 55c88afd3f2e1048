//! The application's own memory, and transfers in pieces.

use iwarp::Buffers;

use super::*;

#[test]
fn an_adopted_vector_is_filled_in_place_and_comes_back() {
    run(async {
        let (client, server) = connected(1).await;
        let far = server.domain().region(5000, READ_WRITE).unwrap();
        far.write(0, &pattern(1, 5000)).unwrap();
        for len in [0, 1, 5000] {
            let own = vec![0; len];
            let (start, sink) = (own.as_ptr(), client.domain().adopt(own).unwrap());
            let own = client.read_into(sink, far.remote()).await.unwrap().into_vec();
            assert_eq!((own.as_ptr(), &own[..]), (start, &far.to_vec()[..len]));
        }
        assert_eq!(client.domain().buffer_from(b"copied").unwrap().into_vec(), b"copied");
    });
}

#[test]
fn a_list_is_written_whole_before_any_later_message() {
    run(async {
        let (client, server) = connected(1).await;
        let (whole, domain) = (pattern(2, 3_000_000), client.domain());
        let far = server.domain().region(whole.len(), READ_WRITE).unwrap();
        let shared = domain.share(whole.clone()).unwrap();
        let mut list = Buffers::from(domain.buffer(0).unwrap());
        for start in (0..whole.len()).step_by(100_000) {
            list.push(shared.slice(start..start + 100_000).unwrap());
        }
        let mut writing = pin!(client.write_from(list, far.remote()));
        abandon(&mut writing);
        client.send(b"look").await.unwrap();
        server.recv().await.unwrap();
        assert!(far.to_vec() == whole);
        let too_long = client.write_from([shared.clone(), shared], far.remote()).await;
        assert!(matches!(too_long, Err(Error::Limit { .. })));
    });
}
