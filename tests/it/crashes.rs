//! Kills the bridge or its engine at random moments, and checks what a resume finds.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const ROUNDS_IN_A_SESSION: u64 = 10;
const FLAGS: [&str; 4] = ["--mode", "yolo", "--validation", "true"];
/// Appends, so that a prompt that ran twice shows. It leaves a child behind, as a server would.
const WORK: &str = r#"name=$(echo "$FAKE_ZCODE_PROMPT" | grep -o 'task-[0-9]*' | tail -1)
for i in $(seq 40); do echo ran >> $name-$i; done
sh -c 'echo $$ >> ~/children; exec sleep 600' >/dev/null 2>&1 &"#;

#[test]
fn a_few_random_kills_lose_nothing() {
    survive(0..3);
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_random_kills_lose_nothing() {
    survive(100..200);
}

fn survive(seeds: std::ops::Range<u64>) {
    let mut tally = BTreeMap::<&str, u32>::new();
    for seed in seeds {
        let mut trial = Trial::new(seed);
        for round in 0..ROUNDS_IN_A_SESSION {
            *tally.entry(trial.round(round)).or_default() += 1;
        }
    }
    println!("{tally:#?}");
}

struct Trial {
    stage: Stage,
    random: fastrand::Rng,
    id: String,
    /// How long a whole process with one turn takes here, so that kills land in every part of one.
    span: Duration,
}

impl Trial {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let steps = json!([{"say": "Starting."}, {"bash": WORK}, {"deltas": 50}]);
        let stage = Stage::steps(steps).switch("profile", json!(PROFILES[seed as usize % 3]));
        if seed.is_multiple_of(2) {
            stage.sh("git init -q .");
        }
        let began = Instant::now();
        let id = stage.ask("task-99", &FLAGS)["session_id"].as_str().unwrap().to_owned();
        Self { stage, random: fastrand::Rng::with_seed(seed), id, span: began.elapsed() }
    }

    fn round(&mut self, round: u64) -> &'static str {
        let (task, delay) = (format!("task-{round}"), self.span.mul_f64(self.random.f64() * 0.7));
        let id = self.id.clone();
        let resume = [&FLAGS[..], &["--resume", &id]].concat();
        let mut bridge = self.stage.sdk(&resume);
        bridge.say(&task);
        let victim = self.random.u8(0..5);
        thread::sleep(delay);
        match victim {
            0 | 1 => bridge.signal(Signal::SIGKILL),
            2 => bridge.signal(Signal::SIGTERM),
            3 => self
                .stage
                .engine_pids()
                .into_iter()
                .last()
                .filter(|&pid| !is_gone(pid))
                .into_iter()
                .for_each(|pid| signal(pid, Signal::SIGKILL)),
            _ => {}
        }
        if victim < 3 {
            bridge.exit_code();
        } else {
            bridge.until("result");
            bridge.close();
        }
        let results = bridge.all("result");
        assert!(results.len() <= 1, "{results:#?}");
        if let Some(passed) = results.first().filter(|result| result["is_error"] == false) {
            has(passed, json!({"supervisor": {"changed_count": 40}}));
        }
        if victim == 4 {
            self.kill_an_undo(&task, results[0]["supervisor"]["turn"].to_string());
        }

        let mut next = self.stage.sdk(&resume);
        let recalled = next.turn("recall");
        has(&recalled, json!({"is_error": false, "session_id": self.id, "result": "~task-99"}));
        assert_eq!(next.close(), 0);
        let recovered = next.all("system/turn_recovered");
        self.check_files(&task, &recalled, recovered.first().copied());
        self.check_nothing_is_left();
        match (victim, recovered.is_empty(), results.first().is_some_and(|result| result["is_error"] == false)) {
            (4, ..) => "undo killed",
            (_, _, true) => "killed after the turn",
            (3, ..) => "engine killed before the result",
            (_, false, _) => "bridge killed during the turn",
            _ => "bridge killed outside the turn",
        }
    }

    fn kill_an_undo(&mut self, task: &str, turn: String) {
        let args = ["undo", &self.id, "--turn", &turn];
        let mut undo = self.stage.command(&args).stdout(Stdio::null()).spawn().unwrap();
        // Once the first file is gone, the undo is half-way.
        let (first, waits) = (format!("{task}-9"), self.random.bool());
        while waits && self.stage.read(&first).is_some() && undo.try_wait().unwrap().is_none() {}
        thread::sleep(self.span.mul_f64(if waits { 0.0 } else { self.random.f64() * 0.2 }));
        undo.kill().and(undo.wait()).unwrap();
        assert_eq!(self.stage.run(&args).code, 0);
        assert!(self.files().iter().all(|file| !file.starts_with(&format!("{task}-"))));
    }

    fn files(&self) -> BTreeSet<String> {
        let names =
            fs::read_dir(&self.stage.workspace).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != ".git").collect()
    }

    fn check_files(&self, task: &str, recalled: &Value, recovered: Option<&Value>) {
        let files = self.files();
        let diff = self.stage.run(&["diff", &self.id, "--json"]).json();
        let reported = diff["files"].as_array().unwrap().iter().map(|file| file["file"].as_str().unwrap().to_owned());
        assert_eq!(reported.collect::<BTreeSet<_>>(), files);

        let own: Vec<&String> = files.iter().filter(|file| file.starts_with(&format!("{task}-"))).collect();
        assert!(own.iter().all(|file| self.stage.read(file).unwrap().len() <= "ran\n".len()));
        recovered.into_iter().for_each(|frame| has(frame, json!({"supervisor": {"changed_count": own.len()}})));
        let times_sent = recalled["result"].as_str().unwrap().matches(&format!("Objective: {task}\n")).count();
        assert!(times_sent <= 1 && (own.is_empty() || times_sent == 1), "{task} in {recalled:#}");
    }

    fn check_nothing_is_left(&self) {
        let children = fs::read_to_string(self.stage.home.join("children")).unwrap_or_default();
        for pid in children.lines().map(|pid| pid.parse().unwrap()).chain(self.stage.engine_pids()) {
            eventually("every process to end", || is_gone(pid));
        }
        ["children", "wire.jsonl"].into_iter().for_each(|log| write(&self.stage.home.join(log), ""));
        eventually("the key file to go", || fs::read_dir(self.stage.state_dir().join("run")).unwrap().count() == 0);
    }
}
