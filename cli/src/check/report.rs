//! The findings as a table, JSON or JUnit XML.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use iwarp_mpa::Startup;
use serde::Serialize;

use super::case::{Case, Miss, Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Pass,
    Fail,
    Unsupported,
    Inconclusive,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    name: &'static str,
    verdict: Verdict,
    rule: &'static str,
    expected: String,
    observed: String,
}

impl Finding {
    pub fn new(Case { name, rule, expected, .. }: Case, outcome: Outcome) -> Self {
        let (verdict, observed) = match outcome {
            Ok(observed) => (Verdict::Pass, observed),
            Err(Miss::Fail(observed)) => (Verdict::Fail, observed),
            Err(Miss::Unsupported(observed)) => (Verdict::Unsupported, observed),
            Err(Miss::Inconclusive(observed)) => (Verdict::Inconclusive, observed),
        };
        Self { name, verdict, rule, expected, observed }
    }
}

/// What the peer's startup frames have shown. `None` means that no case found out.
#[derive(Debug, Default, Serialize)]
pub struct Negotiated {
    peer: Option<IpAddr>,
    revisions: BTreeSet<u8>,
    requires_crc: Option<bool>,
    wants_markers: Option<bool>,
    pub sends_markers: Option<bool>,
    rtr: BTreeSet<String>,
    /// From the first frame that has them.
    ird: Option<u16>,
    ord: Option<u16>,
    /// The most bytes in any of its frames.
    private_data: usize,
}

impl Negotiated {
    pub fn record(&mut self, peer: IpAddr, ours: &Startup, theirs: &Startup) {
        self.peer = Some(peer);
        if theirs.rejected {
            return;
        }
        self.revisions.insert(theirs.revision as u8);
        self.requires_crc = if ours.crc { self.requires_crc } else { Some(theirs.crc) };
        self.wants_markers = Some(theirs.markers);
        self.private_data = self.private_data.max(theirs.private_data.len());
        if let Some(enhanced) = theirs.enhanced {
            let kinds = enhanced.peer_to_peer.into_iter().flat_map(|kinds| kinds.iter());
            self.rtr.extend(kinds.map(|kind| kind.to_string()));
            self.ird = self.ird.or(enhanced.ird.get());
            self.ord = self.ord.or(enhanced.ord.get());
        }
    }
}

impl fmt::Display for Negotiated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(items: impl IntoIterator<Item = impl ToString>, otherwise: &str) -> String {
            let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
            if items.is_empty() { otherwise.into() } else { items.join(", ") }
        }
        let Some(peer) = self.peer else { return writeln!(f, "No startup frame was seen.") };
        let flag = |it: Option<bool>| list(it.map(|it| if it { "yes" } else { "no" }), "not seen");
        let rows = [
            ("Peer", peer.to_string()),
            ("MPA revisions", list(&self.revisions, "none")),
            ("Requires CRC", flag(self.requires_crc)),
            ("Wants markers", flag(self.wants_markers)),
            ("Sends markers", flag(self.sends_markers)),
            ("RTR types", list(&self.rtr, "none")),
            ("IRD", list(self.ird, "not seen")),
            ("ORD", list(self.ord, "not seen")),
            ("Private data", format!("{} bytes", self.private_data)),
        ];
        rows.iter().try_for_each(|(label, value)| writeln!(f, "{label:15}{value}"))
    }
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pass: usize,
    fail: usize,
    unsupported: usize,
    inconclusive: usize,
}

impl Summary {
    pub fn is_clean(&self) -> bool {
        self.fail + self.inconclusive == 0
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, fail, unsupported, inconclusive } = self;
        write!(
            f,
            "{pass} pass, {fail} fail, {unsupported} unsupported, {inconclusive} inconclusive"
        )
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    negotiated: Negotiated,
    cases: Vec<Finding>,
    pub summary: Summary,
}

impl Report {
    pub fn new(negotiated: Negotiated, cases: Vec<Finding>) -> Self {
        let count = |verdict| cases.iter().filter(|case| case.verdict == verdict).count();
        let summary = Summary {
            pass: count(Verdict::Pass),
            fail: count(Verdict::Fail),
            unsupported: count(Verdict::Unsupported),
            inconclusive: count(Verdict::Inconclusive),
        };
        Self { negotiated, cases, summary }
    }

    pub fn junit(&self) -> String {
        let Summary { fail, unsupported, inconclusive, .. } = self.summary;
        let (tests, cases) = (self.cases.len(), self.cases.iter().map(junit_case));
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"iwarp check\" \
             tests=\"{tests}\" failures=\"{fail}\" errors=\"{inconclusive}\" \
             skipped=\"{unsupported}\">\n{}</testsuite>\n",
            cases.collect::<String>()
        )
    }
}

fn junit_case(Finding { name, verdict, rule, expected, observed }: &Finding) -> String {
    let text = format!("{rule}: expected {expected}; observed {observed}");
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
    let body = match verdict {
        Verdict::Pass => format!("<system-out>{text}</system-out>"),
        Verdict::Fail => format!("<failure message=\"{text}\"/>"),
        Verdict::Unsupported => format!("<skipped message=\"{text}\"/>"),
        Verdict::Inconclusive => format!("<error message=\"{text}\"/>"),
    };
    format!("  <testcase classname=\"iwarp.check\" name=\"{name}\">{body}</testcase>\n")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |it: &Finding| {
            let verdict = format!("{:?}", it.verdict).to_lowercase();
            [it.name, &verdict, it.rule, &it.expected, &it.observed].map(String::from)
        };
        let heading = ["CASE", "VERDICT", "RULE", "EXPECTED", "OBSERVED"].map(String::from);
        let rows: Vec<_> = [heading].into_iter().chain(self.cases.iter().map(row)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
        writeln!(f, "{}", self.negotiated)?;
        for [cells @ .., observed] in &rows {
            for (cell, width) in cells.iter().zip(widths) {
                write!(f, "{cell:width$}  ")?;
            }
            writeln!(f, "{observed}")?;
        }
        write!(f, "\n{}", self.summary)
    }
}
