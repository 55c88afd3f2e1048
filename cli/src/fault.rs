//! `iwarp fault`, and the option `--fault`.

use anyhow::{Context, Result, bail, ensure};
use iwarp::{Device, fault::Fault};
use iwarp_rnic::{
    control::{Answer, Request},
    settings,
};

use crate::{control, options::Usage, output};

const HELP: &str = "\
A SPEC is KIND or KIND:key=value,...

Kinds:
  reset                     The connection is reset
  stall[:for=2s]            It goes silent
  delay:by=5ms              It is delayed, each way
  rate:to=10MiB             It is slowed to so much a second, each way
  corrupt                   A frame fails the peer's CRC check
  reject                    An attempt to connect is refused
  fail:call=ibv_reg_mr      That call fails; errno=EPERM chooses how
  complete:status=STATUS    A request completes in error, such as rem_access_err
  device-fatal              The device fails
  port-down[:for=2s]        Its port goes down

Triggers:
  after=1MiB, after=2s      Not before so much payload, or time
  nth=3                     Only the third connection, message, attempt, call or request
  p=0.01[,seed=7]           Each of them with this probability
  peer=ADDR[:PORT]          Only with this peer

Examples:
  iwarp fault 4242 stall:for=2s                    Stall the connections of a running program
  iwarp fault 4242 --clear                         Remove its faults
  iwarp run --fault reset:after=1MiB -- PROGRAM    Start one with a fault";

#[derive(Debug, clap::Args)]
#[command(after_help = HELP)]
pub struct Options {
    /// The process; `iwarp stat` lists them
    pid: u32,
    /// The faults to add
    #[arg(value_name = "SPEC", required_unless_present = "clear")]
    specs: Vec<String>,
    /// First remove the faults that it has
    #[arg(long)]
    clear: bool,
}

pub fn run(Options { pid, specs, clear }: &Options) -> Result<()> {
    let list = specs.join(";");
    let faults = settings::parse_faults(&list).map_err(Usage)?;
    ensure!(*clear || !faults.is_empty(), Usage("the fault is empty; see --help".into()));
    let requests = [
        clear.then_some(Request::ClearFaults),
        (!faults.is_empty()).then_some(Request::AddFaults(list)),
    ];
    for request in requests.iter().flatten() {
        let answers = control::ask_all(control::find(Some(*pid))?, request);
        ensure!(!answers.is_empty(), "process {pid} has ended");
        for (_, answer) in answers {
            match answer {
                Ok(Answer::Done) => {}
                Ok(_) => bail!("process {pid} has answered something else"),
                Err(error) => bail!("process {pid}: {}", output::plain(&format!("{error:#}"))),
            }
        }
    }
    Ok(())
}

/// The faults of a command that uses the device.
#[derive(Debug, clap::Args)]
pub struct Faults {
    /// Make something go wrong, such as reset:after=1MiB; repeatable, and added to those of
    /// IWARP_FAULT. `iwarp fault --help` lists the kinds
    #[arg(long = "fault", value_name = "SPEC")]
    specs: Vec<String>,
}

impl Faults {
    /// Those of the environment, and those of the command line.
    fn parse(&self) -> Result<[Vec<Fault>; 2], Usage> {
        let inherited = settings::faults_from_env().map_err(Usage)?;
        Ok([inherited, settings::parse_faults(&self.specs.join(";")).map_err(Usage)?])
    }

    /// The value of `IWARP_FAULT` for a program, if the command line changes it.
    pub fn variable(&self) -> Result<Option<String>, Usage> {
        let texts: Vec<_> = self.parse()?.iter().flatten().map(Fault::to_string).collect();
        let list = texts.join(";");
        settings::parse_faults(&list).map_err(Usage)?;
        Ok((!self.specs.is_empty()).then_some(list))
    }

    /// Orders them for this process, whose device reads the environment by itself.
    pub fn inject(&self) -> Result<()> {
        let [_, own] = self.parse()?;
        own.into_iter()
            .try_for_each(|it| Device::software().inject(it))
            .context("cannot add a fault")
    }
}
