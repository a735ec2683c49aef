//! Runs each test in a child process, so that a crash or a hang fails only that test.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use libtest_mimic::{Arguments, Failed, Trial};

/// Names the test that a child is to run.
const CHILD_VARIABLE: &str = "FRAMEFEED_TEST_CHILD";

/// A child that does not call [`set_cpu_timeout`] within this time is considered deadlocked.
const WALL_TIMEOUT_SECONDS: u32 = 300;

/// The name and the value of a variable in a child's environment.
type EnvironmentVariable = (&'static str, &'static str);

pub struct Test {
    name: String,
    ignored: bool,
    variable: Option<EnvironmentVariable>,
    body: Box<dyn FnOnce()>,
}

impl Test {
    pub fn new(name: impl Into<String>, body: impl FnOnce() + 'static) -> Self {
        Self { name: name.into(), ignored: false, variable: None, body: Box::new(body) }
    }

    pub fn with_variable(self, name: &'static str, value: &'static str) -> Self {
        Self { variable: Some((name, value)), ..self }
    }

    pub fn ignored_if(self, ignored: bool) -> Self {
        Self { ignored, ..self }
    }
}

pub fn run_tests(tests: Vec<Test>) {
    if let Ok(name) = env::var(CHILD_VARIABLE) {
        set_cpu_timeout(WALL_TIMEOUT_SECONDS);
        return (tests.into_iter().find(|test| test.name == name).unwrap().body)();
    }
    let trials = tests.into_iter().map(|Test { name, ignored, variable, .. }| {
        Trial::test(name.clone(), move || run_in_subprocess(&name, variable))
            .with_ignored_flag(ignored)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

pub fn is_child() -> bool {
    env::var_os(CHILD_VARIABLE).is_some()
}

/// The child must exit successfully and write nothing to stderr, where a caught panic or a
/// decoder's log message would appear.
fn run_in_subprocess(name: &str, variable: Option<EnvironmentVariable>) -> Result<(), Failed> {
    let directory = resolve_test_directory(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    let child = Command::new(env::current_exe()?)
        .env(CHILD_VARIABLE, name)
        .envs(variable)
        .stdout(Stdio::inherit())
        .output()?;
    let exit_reason = match child.status.signal() {
        _ if child.status.success() && child.stderr.is_empty() => {
            return Ok(fs::remove_dir_all(&directory)?);
        }
        Some(libc::SIGPROF) => "the CPU time limit was exceeded".to_owned(),
        Some(libc::SIGALRM) => "the wall-clock timeout expired".to_owned(),
        _ => child.status.to_string(),
    };
    let kept_files =
        directory.read_dir()?.flatten().map(|file| format!("\nkept {}", file.path().display()));
    let (kept_files, stderr) =
        (String::from_iter(kept_files), String::from_utf8_lossy(&child.stderr));
    Err(format!("{exit_reason}{kept_files}\n{stderr}").into())
}

fn resolve_test_directory(test: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("robustness").join(test.replace("::", "-"))
}

/// Returns the directory of the running test. If the test fails, its files are kept and listed.
pub fn get_test_directory() -> PathBuf {
    resolve_test_directory(&env::var(CHILD_VARIABLE).unwrap())
}

/// Terminates the process unless this is called again within `seconds` of CPU time, which does not
/// depend on the machine's load.
pub fn set_cpu_timeout(seconds: u32) {
    let time = |seconds: u32| libc::timeval { tv_sec: seconds.into(), tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(seconds) };
    // SAFETY: `timer` is valid for the call, and the pointer for the old value may be null.
    unsafe {
        assert_eq!(libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()), 0);
        libc::alarm(WALL_TIMEOUT_SECONDS);
    }
}

/// Makes any panic exit the process, even if it would be caught, and limits the data segment to
/// `max_bytes`.
pub fn limit_memory_and_abort_on_panic(max_bytes: u64) {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        std::process::exit(101);
    }));
    let limit = libc::rlimit { rlim_cur: max_bytes, rlim_max: max_bytes };
    // SAFETY: the limit is read during the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);
}
