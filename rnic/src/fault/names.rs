//! The calls, statuses, errors and requests that a fault can name.

/// One of a fixed list of things that go by a name.
pub(crate) trait Named: Copy + 'static {
    const ALL: &[Self];
    /// What C puts in front of the name, and users may too.
    const PREFIX: &str = "";

    fn name(self) -> &'static str;

    /// It ignores case, and takes `-` and `_` for the same.
    fn from_name(text: &str) -> Option<Self> {
        let plain = |text: &str| text.to_lowercase().replace('-', "_");
        let text = plain(text);
        let text = text.strip_prefix(Self::PREFIX).unwrap_or(&text);
        Self::ALL.iter().copied().find(|it| plain(it.name()) == text)
    }

    fn choices() -> String {
        Self::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ")
    }
}

macro_rules! named {
    (
        $(#[$doc:meta])* $type:ident, prefix $prefix:literal {
            $($variant:ident $(= $number:literal)? => $name:literal,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`.")] $variant $(= $number)?,)*
        }

        impl Named for $type {
            const ALL: &[Self] = &[$(Self::$variant,)*];
            const PREFIX: &str = $prefix;

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

named! {
    /// A call that can be made to [fail](super::Fault::fail). It stands for all its forms, and for
    /// what does its work in the Rust API.
    Call, prefix "" {
        OpenDevice => "ibv_open_device",
        QueryDevice => "ibv_query_device",
        QueryPort => "ibv_query_port",
        QueryGid => "ibv_query_gid",
        AllocPd => "ibv_alloc_pd",
        DeallocPd => "ibv_dealloc_pd",
        RegMr => "ibv_reg_mr",
        DeregMr => "ibv_dereg_mr",
        AllocMw => "ibv_alloc_mw",
        CreateCompChannel => "ibv_create_comp_channel",
        CreateCq => "ibv_create_cq",
        ResizeCq => "ibv_resize_cq",
        DestroyCq => "ibv_destroy_cq",
        ReqNotifyCq => "ibv_req_notify_cq",
        PollCq => "ibv_poll_cq",
        CreateSrq => "ibv_create_srq",
        CreateQp => "ibv_create_qp",
        ModifyQp => "ibv_modify_qp",
        QueryQp => "ibv_query_qp",
        DestroyQp => "ibv_destroy_qp",
        PostSend => "ibv_post_send",
        PostRecv => "ibv_post_recv",
        PostSrqRecv => "ibv_post_srq_recv",
        CreateEventChannel => "rdma_create_event_channel",
        CreateId => "rdma_create_id",
        BindAddr => "rdma_bind_addr",
        ResolveAddr => "rdma_resolve_addr",
        ResolveRoute => "rdma_resolve_route",
        CmCreateQp => "rdma_create_qp",
        Listen => "rdma_listen",
        Connect => "rdma_connect",
        Accept => "rdma_accept",
        Disconnect => "rdma_disconnect",
    }
}

impl Call {
    /// An error that it is known to give on adapters.
    pub(crate) fn plausible_errno(self) -> i32 {
        use Call::*;
        match self {
            OpenDevice | ResolveAddr => libc::ENODEV,
            QueryDevice | QueryPort | QueryGid | QueryQp | ReqNotifyCq | PollCq => libc::EIO,
            DeallocPd | DeregMr | DestroyCq | DestroyQp => libc::EBUSY,
            CreateCompChannel | CreateEventChannel => libc::EMFILE,
            ModifyQp | Disconnect => libc::EINVAL,
            BindAddr | Listen => libc::EADDRINUSE,
            ResolveRoute | Connect => libc::EHOSTUNREACH,
            Accept => libc::ECONNRESET,
            AllocPd | RegMr | AllocMw | CreateCq | ResizeCq | CreateSrq | CreateQp | CmCreateQp
            | PostSend | PostRecv | PostSrqRecv | CreateId => libc::ENOMEM,
        }
    }

    /// Whether it is made for each message.
    #[inline]
    pub(crate) fn is_on_data_path(self) -> bool {
        use Call::*;
        matches!(self, PostSend | PostRecv | PostSrqRecv | PollCq | ReqNotifyCq)
    }

    /// Whether it still works after a fatal error of the device, so that a program can clean up.
    pub(crate) fn outlives_device(self) -> bool {
        use Call::*;
        self.is_on_data_path()
            || matches!(self, DeallocPd | DeregMr | DestroyCq | DestroyQp | Disconnect)
            || matches!(self, OpenDevice | CreateEventChannel | CreateId)
    }
}

named! {
    /// How a request can be made to [complete](super::Fault::complete). Each has the number of its
    /// `IBV_WC_` constant.
    Status, prefix "ibv_wc_" {
        LocLen = 1 => "loc_len_err",
        LocQpOp = 2 => "loc_qp_op_err",
        LocProt = 4 => "loc_prot_err",
        WrFlush = 5 => "wr_flush_err",
        MwBind = 6 => "mw_bind_err",
        BadResp = 7 => "bad_resp_err",
        LocAccess = 8 => "loc_access_err",
        RemInvReq = 9 => "rem_inv_req_err",
        RemAccess = 10 => "rem_access_err",
        RemOp = 11 => "rem_op_err",
        RetryExc = 12 => "retry_exc_err",
        RnrRetryExc = 13 => "rnr_retry_exc_err",
        RemAbort = 16 => "rem_abort_err",
        Fatal = 19 => "fatal_err",
        RespTimeout = 20 => "resp_timeout_err",
        General = 21 => "general_err",
    }
}

named! {
    /// The requests to which a fault of completions can be [confined](super::Fault::op).
    Op, prefix "" {
        Send => "send",
        Write => "write",
        Read => "read",
        Atomic => "atomic",
        Receive => "receive",
    }
}

/// An error number that has a name here.
#[derive(Clone, Copy)]
pub(super) struct Errno(pub(super) i32, &'static str);

macro_rules! errnos {
    ($($name:ident)*) => { &[$(Errno(libc::$name, stringify!($name)),)*] };
}

impl Named for Errno {
    const ALL: &[Self] = errnos! {
        EACCES EADDRINUSE EADDRNOTAVAIL EAGAIN EBUSY ECONNREFUSED ECONNRESET EFAULT EHOSTUNREACH
        EINTR EINVAL EIO EMFILE ENETDOWN ENETUNREACH ENFILE ENOBUFS ENODEV ENOENT ENOMEM ENOSPC
        ENOSYS ENOTCONN EOPNOTSUPP EPERM ETIMEDOUT
    };

    fn name(self) -> &'static str {
        self.1
    }
}

named! {
    /// What goes wrong.
    Kind, prefix "" {
        Reset => "reset",
        Stall => "stall",
        Delay => "delay",
        Rate => "rate",
        Corrupt => "corrupt",
        Reject => "reject",
        Fail => "fail",
        Complete => "complete",
        DeviceFatal => "device-fatal",
        PortDown => "port-down",
    }
}
