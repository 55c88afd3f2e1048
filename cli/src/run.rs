//! `iwarp run`: an unmodified RDMA program on the software RNIC.

mod folder;
mod program;
mod sigpipe;

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::{self, Command},
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use iwarp_abi::{LIBRARIES, SYSFS_LIBRARY};
use iwarp_rnic::{personality::Personality, settings, units};

use crate::{
    fault::Faults,
    options::{Given, Usage, Wire},
    output,
};

/// AddressSanitizer would abort a program in which any library is loaded before its own.
const ALLOW_PRELOAD: &str = "verify_asan_link_order=0";
const PCAP: &str = "IWARP_PCAP";

const EXAMPLES: &str = "\
Examples:
  iwarp run -- ibv_devinfo                    Show the device as RDMA programs see it
  iwarp run -- rping -s -a 127.0.0.1 -C 3     Serve one client
  iwarp run -- rping -c -a 127.0.0.1 -C 3 -v  Be that client
  iwarp run --mimic roce -- ucx_info -d       Run a program that refuses iWARP
  iwarp run --print-env                       Print the variables, for a service or container";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "print_env")]
    command: Vec<OsString>,
    /// Run nothing; print the variables that give a program the device, as NAME=VALUE
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// Unpack the libraries here, readable by all [default: a private folder in ~/.cache]
    #[arg(long, value_name = "DIR", env = "IWARP_LIB_DIR", value_hint = ValueHint::DirPath)]
    lib_dir: Option<OsString>,
    /// Let `iwarp stat` and `iwarp fault` reach the program [default: on] [env: IWARP_CONTROL]
    #[arg(long, value_name = "on|off", value_parser = switch, overrides_with = "control")]
    control: Option<bool>,
    #[command(flatten)]
    faults: Faults,
    #[command(flatten)]
    personality: Given<Personality>,
    #[command(flatten)]
    wire: Wire,
}

fn switch(text: &str) -> Result<bool, &'static str> {
    units::parse_switch(text.trim()).ok_or("expected on|off")
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(!LIBRARIES.is_empty(), "`iwarp run` needs a build for glibc on x86-64 or AArch64");
    // A wrong value is better reported now than from inside the program.
    let (config, personality) = (options.wire.config()?, options.personality.config()?);
    if options.control.is_none() {
        settings::control_from_env().map_err(|invalid| Usage(invalid.to_string()))?;
    }
    let faults = options.faults.variable()?;
    settings::prepare_pcap(&config)?;
    let chosen = options.lib_dir.as_ref().filter(|folder| !folder.is_empty());
    let folder = folder::unpack(chosen.map(Path::new))?;
    let mut variables = loader_variables(&folder, personality.has_sysfs);
    let given = options.personality.variables().chain(options.wire.variables());
    variables.extend(given.map(|(name, value)| (name, value.into())));
    variables
        .extend(options.control.map(|is_on| (settings::CONTROL.into(), is_on.to_string().into())));
    variables.extend(faults.map(|list| (settings::FAULT.into(), list.into())));
    // Its path is absolute by now, so that processes in any directory share the file.
    if let Some(path) = &config.pcap {
        variables.retain(|(name, _)| name != PCAP);
        variables.push((PCAP.into(), path.as_os_str().into()));
    }

    let Some((name, arguments)) = options.command.split_first() else {
        return print(&variables).context("cannot write the variables");
    };
    if let Some(obstacle) = program::obstacle(name) {
        output::note(format_args!("iwarp: {} {obstacle}", name.display()));
    }
    // The program takes over this process, and with it the signals and the exit status.
    let error = sigpipe::pass_on(Command::new(name).args(arguments).envs(variables)).exec();
    output::note(format_args!("iwarp: cannot run {}: {error}", name.display()));
    process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// The search path serves `dlopen`, and preloading overrides a program's own `DT_RPATH`.
fn loader_variables(folder: &Path, has_sysfs: bool) -> Vec<(String, OsString)> {
    let is_ours = |path: &OsString| LIBRARIES.iter().any(|it| Path::new(path).ends_with(it.name));
    let preload = inherited("LD_PRELOAD", b": ").filter(|path| !is_ours(path));
    let ours = LIBRARIES.iter().filter(|it| has_sysfs || it.name != SYSFS_LIBRARY);
    let preload = preload.chain(ours.map(|it| folder.join(it.name).into()));
    let first = |name: &str, ours: &OsStr| {
        let others = inherited(name, b":").filter(|item| item != ours);
        list(name, [ours.to_owned()].into_iter().chain(others))
    };
    let mut suppressions = OsString::from("suppressions=");
    suppressions.push(folder.join(folder::TSAN_SUPPRESSIONS.0));
    vec![
        first("LD_LIBRARY_PATH", folder.as_os_str()),
        list("LD_PRELOAD", preload),
        first("ASAN_OPTIONS", ALLOW_PRELOAD.as_ref()),
        first("TSAN_OPTIONS", &suppressions),
    ]
}

/// The items of a variable that holds a list.
fn inherited(name: &str, separators: &[u8]) -> impl Iterator<Item = OsString> + use<> {
    let value = env::var_os(name).unwrap_or_default();
    let items = value.as_bytes().split(|byte| separators.contains(byte));
    let items = items.filter(|item| !item.is_empty()).map(|item| OsStr::from_bytes(item).into());
    items.collect::<Vec<_>>().into_iter()
}

fn list(name: &str, items: impl Iterator<Item = OsString>) -> (String, OsString) {
    (name.into(), items.collect::<Vec<_>>().join(OsStr::new(":")))
}

fn print(variables: &[(String, OsString)]) -> io::Result<()> {
    let line = |(name, value): &(String, OsString)| {
        [name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat()
    };
    io::stdout().write_all(&variables.iter().flat_map(line).collect::<Vec<_>>())
}
