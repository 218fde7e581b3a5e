//! A child process that cannot outlive its test.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, mpsc};
use std::{fs, thread};

use tempfile::NamedTempFile;

use crate::eventually;

/// A running or finished program, and all that it has printed.
pub struct Process {
    child: Mutex<Child>,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Dropping it ends the thread that is the child's parent.
    _parent: mpsc::Sender<()>,
}

impl Process {
    /// Starts the program of `command`, with its arguments, environment and folder.
    pub fn spawn(command: &Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let mut guarded = Command::new("setpriv");
        guarded
            .args(["--pdeathsig", "KILL", "--"])
            .arg(command.get_program())
            .args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => guarded.env(name, value),
                None => guarded.env_remove(name),
            };
        }
        if let Some(folder) = command.get_current_dir() {
            guarded.current_dir(folder);
        }
        let output = |file: &NamedTempFile| file.reopen().expect("the file is there");
        guarded.stdin(Stdio::null()).stdout(output(&stdout)).stderr(output(&stderr));

        // The kernel signals when the parent *thread* ends, and a server may outlive its test's.
        let ((spawned, child), (parent, dropped)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            spawned.send(guarded.spawn()).expect("the caller waits");
            let _closed = dropped.recv();
        });
        let child = child.recv().expect("the thread answers").expect("util-linux's setpriv runs");
        Self {
            child: Mutex::new(child),
            name: format!("{command:?}"),
            stdout,
            stderr,
            _parent: parent,
        }
    }

    /// Runs `command` to its end.
    #[track_caller]
    pub fn run(command: &Command) -> Self {
        let process = Self::spawn(command);
        process.exit_code();
        process
    }

    /// Runs `command`, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn output(command: &Command) -> String {
        let process = Self::spawn(command);
        assert_eq!(process.exit_code(), 0, "{} failed", process.name);
        process.stdout()
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its standard error so far, which is where `sealkv` logs.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Its standard error, then its standard output.
    pub fn log(&self) -> String {
        self.stderr() + &self.stdout()
    }

    /// Waits for a line that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_for_nth(text, 1)
    }

    /// Waits until `count` lines hold `text`, and returns the last of them.
    #[track_caller]
    pub fn wait_for_nth(&self, text: &str, count: usize) -> String {
        eventually(&format!("line {count} with {text:?}"), || {
            let was_running = self.is_running();
            let line = self.lines_with(text).into_iter().nth(count - 1);
            assert!(line.is_some() || was_running, "it ended before line {count} with {text:?}");
            line
        })
    }

    /// The whole lines so far that hold `text`.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let outputs = [self.stderr(), self.stdout()];
        let lines = outputs.iter().flat_map(|output| output.split_inclusive('\n'));
        let whole = lines.filter_map(|line| line.strip_suffix('\n'));
        whole.filter(|line| line.contains(text)).map(String::from).collect()
    }

    /// Whether it has yet to end.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Waits for its end. As in a shell, death by a signal is 128 plus the signal's number.
    #[track_caller]
    pub fn exit_code(&self) -> i32 {
        let status = eventually("the process to end", || self.status());
        status.code().or(status.signal().map(|signal| 128 + signal)).expect("it has ended")
    }

    /// Sends a signal, such as `TERM` or `STOP`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        // While this is held nobody reaps the child, so its id cannot pass to another process.
        let mut child = self.child();
        assert!(matches!(child.try_wait(), Ok(None)), "the process has ended");
        let kill = format!("kill -s {name} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().expect("sh runs").success());
        // Its threads stop one by one.
        let is_stopped = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).ok().is_none_or(|it| it.contains(") T "))
        };
        eventually("the process to stop", || {
            let tasks = || fs::read_dir(format!("/proc/{}/task", child.id())).expect("it is there");
            (name != "STOP" || tasks().flatten().all(is_stopped)).then_some(())
        });
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child().try_wait().expect("it is our child")
    }

    fn child(&self) -> std::sync::MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = self.child();
        let _already_gone = child.kill().and_then(|()| child.wait());
        if thread::panicking() {
            eprintln!("--- {} printed:\n{}", self.name, self.log());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("the file is there")).into_owned()
}
