//! What the files hold, as Linux's `sysfs-class-infiniband` describes them.

use iwarp_rnic::{GidTable, GidType, personality::Personality};

use super::counters::{self, COUNTERS};
use crate::verbs::{NO_VENDOR, UVERBS, guid};

/// The folders that are ours, without the first slash.
pub(super) const ROOTS: [&str; 3] = ["sys/class/infiniband", "sys/class/infiniband_verbs", DEV];
pub(super) const DEV: &str = "dev/infiniband";

#[derive(Hash)]
pub(super) enum Content {
    Line(String),
    Counter,
    Folder,
    /// A character device. It does nothing.
    Node,
}

pub(super) fn port_folder(name: &str) -> String {
    format!("{}/{name}/ports/1", ROOTS[0])
}

/// In groups of 16 bits.
fn hexadecimal(bytes: &[u8]) -> String {
    let groups = bytes.as_chunks().0.iter().map(|it| format!("{:04x}", u16::from_be_bytes(*it)));
    groups.collect::<Vec<_>>().join(":")
}

pub(super) fn list(personality: &Personality, gids: &GidTable) -> Vec<(String, Content)> {
    let Personality { name, mimics_roce, .. } = personality;
    let (device, port, verbs) = (format!("{}/{name}", ROOTS[0]), port_folder(name), ROOTS[1]);
    let (guid, vendor) = (hexadecimal(&guid().to_ne_bytes()), format!("{NO_VENDOR:#x}"));
    let mut files = Vec::new();
    let mut add = |folder: &str, lines: &[(&str, &str)]| {
        files.extend(
            lines
                .iter()
                .map(|(it, line)| (format!("{folder}/{it}"), Content::Line((*line).into()))),
        );
    };
    add(
        &device,
        &[
            ("node_type", if *mimics_roce { "1: CA" } else { "4: RNIC" }),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("node_desc", "iwarp"),
            ("board_id", "iwarp"),
            ("hca_type", "iwarp"),
            ("hw_rev", "0"),
            ("fw_ver", env!("CARGO_PKG_VERSION")),
            ("device/vendor", &vendor),
            ("device/device", "0x0000"),
            ("device/numa_node", "-1"),
        ],
    );
    add(
        &port,
        &[
            ("state", "4: ACTIVE"),
            ("phys_state", "5: LinkUp"),
            ("link_layer", "Ethernet"),
            ("rate", "40 Gb/sec (4X QDR)"),
            ("cap_mask", "0x04010000"),
            ("lid", "0x0"),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x0"),
            ("sm_sl", "0"),
            ("pkeys/0", "0xffff"),
        ],
    );
    for (index, entry) in gids.entries().iter().enumerate() {
        let kind = if entry.kind == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
        add(
            &port,
            &[
                (&format!("gids/{index}"), &hexadecimal(&entry.gid.0)),
                (&format!("gid_attrs/types/{index}"), kind),
                (&format!("gid_attrs/ndevs/{index}"), &entry.interface_name),
            ],
        );
    }
    add(verbs, &[("abi_version", "6")]);
    // The numbers are those of /dev/null, which stands in for the node.
    add(&format!("{verbs}/{UVERBS}"), &[("ibdev", name), ("abi_version", "1"), ("dev", "1:3")]);
    let interface = &gids.entries()[0].interface_name;
    let folders = [
        format!("net/{interface}"),
        format!("infiniband/{name}"),
        format!("infiniband_verbs/{UVERBS}"),
    ];
    files.extend(folders.map(|it| (format!("{device}/device/{it}"), Content::Folder)));
    files.extend([UVERBS, "rdma_cm", name].map(|it| (format!("{DEV}/{it}"), Content::Node)));
    let counters =
        COUNTERS.iter().map(|counter| counter.file).chain(counters::DERIVED.map(|it| it.1));
    files.extend(counters.map(|it| (format!("{port}/{it}"), Content::Counter)));
    files.extend(
        counters::ZERO.map(|it| (format!("{port}/counters/{it}"), Content::Line("0".into()))),
    );
    files
}
