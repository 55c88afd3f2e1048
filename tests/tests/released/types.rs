//! Traits, defaults and constants.

use std::{
    collections::HashSet,
    fmt::{Debug, Display},
    hash::Hash,
    net::SocketAddr,
    sync::Arc,
};

use iwarp::{
    Access, Agreement, Atomic, Buffer, Buffers, Capabilities, Capacity, Cause, Completion,
    CompletionQueue, Config, ConnectRequest, ConnectionInfo, ConnectionOptions, Device, End, Error,
    Established, Event, Events, Kind, Listener, Pool, PostError, ProtectionDomain, QueuePair,
    ReadDepths, Region, RemoteRegion, Revision, Rtr, RtrSet, SharedReceiveQueue, Slice, Source,
    Stag, Stage, Status, Timeouts, Wait, Wake, Window, Work, blocking,
};

use crate::support::{ANY_PORT, Outcome, READ_WRITE, assert_is};

#[test]
fn types_keep_their_traits() -> Outcome {
    macro_rules! all {
        ($check:ident: $($type:ty),+) => {$($check::<$type>();)+};
    }
    fn shared<T: Send + Sync + Unpin + Debug + 'static>() {}
    fn cloned<T: Clone + Send + Sync + Unpin + Debug + 'static>() {}
    fn compared<T: Clone + Eq + Send + Sync + Debug>() {}
    fn copied<T: Copy + Eq + Send + Sync + Debug>() {}
    fn hashed<T: Copy + Eq + Hash + Send + Sync + Debug>() {}
    fn default<T: Default>() {}
    fn shown<T: Display>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}

    all!(shared: QueuePair, Listener, ConnectRequest, Events, Events<ConnectRequest>, Window);
    all!(shared: Buffer, Buffers, Completion, Work<'static>, Source<'static>);
    all!(shared: blocking::Connection, blocking::Listener);
    all!(shared: iwarp::tokio::Connection, iwarp::tokio::Listener);
    all!(cloned: Device, ProtectionDomain, CompletionQueue, SharedReceiveQueue, Pool, Region);
    all!(cloned: Slice, ConnectionOptions, End, Event);
    all!(compared: Config, Capabilities, ConnectionInfo, Agreement);
    all!(copied: Capacity, Status, Kind, Wake, Atomic, Stage, Wait, Timeouts, ReadDepths);
    all!(copied: Established);
    all!(hashed: Access, RemoteRegion, Stag, Cause, Rtr, RtrSet, Revision);
    all!(default: Config, Timeouts, ConnectionOptions, Capacity, Buffers, Source<'static>);
    all!(shown: Status, Cause, Wait, Rtr, RtrSet);
    all!(error: Error, PostError, End);

    let converted: iwarp::Result<(), Error> = Err(std::io::Error::other("mine").into());
    assert_is!(converted, Err(Error::Io(_)));
    // These variants can be built, as a mock would.
    let ends = [
        End::Closed,
        End::Aborted,
        End::Interrupted(Wait::Request),
        End::TimedOut(Wait::FirstFrame),
        End::TimedOut(Wait::Frame),
        End::TimedOut(Wait::Disconnect),
        End::Transport(Arc::new(std::io::Error::other("mine"))),
    ];
    assert_eq!(ends.iter().filter(|end| end.is_orderly()).count(), 2);
    let others = [
        Error::QueueFull,
        Error::Invalid("mine".into()),
        Error::Unsupported("mine"),
        Error::Setting("mine".into()),
        Error::Failed(Status::LocalFailure),
    ];
    for error in ends.map(Error::Ended).into_iter().chain(others) {
        assert_eq!(error.to_string().lines().count(), 1);
    }
    Ok(())
}

#[test]
fn plain_data_keeps_its_defaults_and_forms() -> Outcome {
    let config = Config::default();
    assert!(config.crc && !config.markers && !config.large_frames && config.pcap.is_none());
    assert_eq!((config.revision, config.rtr), (Revision::Two, RtrSet::ALL));
    assert_eq!(config.established, Established::Reply);
    assert_eq!(config.read_depths, ReadDepths { ird: 64, ord: 64 });
    assert_eq!((config.hold_limit, config.backlog), (256usize << 10, 1024usize));
    let Timeouts { handshake, frame, no_receive, linger, dead_peer, .. } = config.timeouts;
    let seconds = [handshake, frame, no_receive, linger, dead_peer].map(|it| it.as_secs());
    assert_eq!(seconds, [10, 30, 5, 5, 30]);
    assert_eq!(iwarp::config_from_env()?, config);

    let options = ConnectionOptions::from_env()?;
    assert!(options.domain.is_none() && options.config == config);
    assert_eq!((options.max_message, options.window), (64u32 << 10, 16u16));

    const SMALL: Capacity = Capacity::new(1, 2);
    let Capacity { sends, receives, sges, inline, .. } = Capacity::default();
    assert_eq!([sends, receives, sges, inline], [128u32, 128, 4, 64]);
    assert_eq!((SMALL.sends, SMALL.receives), (1, 2));

    let some: RtrSet = [Rtr::Send, Rtr::Write].into_iter().collect();
    assert!(some.contains(Rtr::Send) && !some.contains(Rtr::Read));
    assert_eq!(some.intersection(Rtr::Read.into()), RtrSet::NONE);
    assert!(RtrSet::ALL.iter().eq([Rtr::Write, Rtr::Read, Rtr::Send]));
    assert!(Revision::One < Revision::Two);

    assert_eq!((Cause::new(0, 1, 1), Cause::CRC.numbers()), (Cause::BOUNDS, (2, 0, 2)));
    assert!(Cause::ACCESS_RIGHTS.is_protection_error() && !Cause::CRC.is_protection_error());
    #[rustfmt::skip]
    let causes = [
        Cause::LOCAL_CATASTROPHE, Cause::INVALID_STAG, Cause::BOUNDS, Cause::ACCESS_RIGHTS,
        Cause::NOT_ASSOCIATED, Cause::OFFSET_WRAP, Cause::CANNOT_INVALIDATE,
        Cause::UNSPECIFIED_PROTECTION, Cause::RDMAP_VERSION, Cause::UNEXPECTED_OPCODE,
        Cause::STREAM_CATASTROPHE, Cause::GLOBAL_CATASTROPHE, Cause::OPERATION_CANNOT_INVALIDATE,
        Cause::UNSPECIFIED_OPERATION, Cause::DDP_CATASTROPHE, Cause::TAGGED_INVALID_STAG,
        Cause::TAGGED_BOUNDS, Cause::TAGGED_NOT_ASSOCIATED, Cause::TAGGED_OFFSET_WRAP,
        Cause::TAGGED_VERSION, Cause::INVALID_QUEUE, Cause::NO_BUFFER, Cause::INVALID_MSN,
        Cause::INVALID_MESSAGE_OFFSET, Cause::MESSAGE_TOO_LONG, Cause::UNTAGGED_VERSION,
        Cause::CONNECTION_LOST, Cause::CRC, Cause::MARKER, Cause::INVALID_STARTUP,
        Cause::MPA_CATASTROPHE, Cause::INSUFFICIENT_IRD, Cause::NO_MATCHING_RTR,
    ];
    assert_eq!(HashSet::from(causes).len(), causes.len());

    // Applications store and send this form, so its bytes are a promise.
    let whole = RemoteRegion { address: 0x0102, len: 0x0304, key: Stag(0x0506_0708) };
    let bytes: [u8; RemoteRegion::LEN] = whole.to_bytes();
    assert_eq!(bytes, [0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 3, 4, 5, 6, 7, 8]);
    assert_eq!(RemoteRegion::from_bytes(&bytes)?, whole);
    assert_is!(RemoteRegion::from_bytes(&bytes[1..]), Err(Error::Invalid(_)));
    assert_eq!(whole.slice(2..=5)?, RemoteRegion { address: 0x0104, len: 4, ..whole });
    assert_is!(whole.slice(..0x0305), Err(Error::Limit { asked: 0x0305, limit: 0x0304, .. }));

    let rights = READ_WRITE | Access::REMOTE_ATOMIC | Access::BIND | Access::INVALIDATE;
    assert!(Access::all().contains(rights) && Access::empty().is_empty());
    assert_eq!(Access::from_bits(rights.bits()), Some(rights));
    Ok(())
}

#[test]
fn the_software_device_keeps_its_capabilities() -> Outcome {
    let (device, loopback): (_, SocketAddr) = (Device::open("iwarp0")?, ANY_PORT.parse()?);
    assert!(device.is_software() && device.serves(loopback));
    assert_eq!([Device::list()[0].name(), Device::for_address(loopback)?.name()], ["iwarp0"; 2]);
    assert_eq!(device.protection_domain()?.device().name(), Device::software().name());
    assert_is!(Device::open("none0"), Err(Error::Device { name, reason: _, .. }) if name == "none0");

    let can: &Capabilities = device.capabilities();
    assert!(can.enforces_gate && can.wire_options && can.waits_for_receives);
    assert!(can.terminate_causes && can.existing_streams && can.solicited_events);
    assert!(can.immediates && can.atomics && can.windows && can.shared_receives);
    assert!(can.region_bases && can.rtr == RtrSet::ALL);
    assert!(can.max_message >= 1u32 << 31 && can.max_queue_depth >= 1u32 << 16);
    assert!(can.max_completions >= 1u32 << 22 && can.max_sges >= 32u32);
    assert!(can.max_inline >= 1024u32 && can.max_read_depth >= 128u16);
    assert!(can.max_private_data >= 508u16);
    Ok(())
}
