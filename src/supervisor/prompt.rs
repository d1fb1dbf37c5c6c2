//! The prompt that tells the agent its packet.

use super::{Packet, WorkerFinalization};

const TEMPLATE: &str = include_str!("../../templates/packet-prompt.md");

impl Packet {
    /// `request` is the user's own prompt, which may be empty if the packet has an objective.
    pub fn prompt(&self, request: &str) -> String {
        let objective = self.objective.as_deref().unwrap_or(request).trim();
        let request = Some(request.trim()).filter(|request| *request != objective);
        let cap = (self.max_changed_files > 0).then(|| self.max_changed_files.to_string());
        let git = if self.allow_git {
            "you may use it freely"
        } else {
            "do not commit, stash, switch branch or change its configuration"
        };
        let marker = format!("be brief, and write {{\"status\": \"done\"}} to {}", self.marker.display());
        let supervisor_reports = self.worker_finalization == WorkerFinalization::SupervisorOwned;
        let lines = [
            ("Objective", Some(objective)),
            ("For this turn", request),
            ("Kind of task", self.task_class.as_deref()),
            ("Acceptable risk", self.risk_budget.as_deref()),
            ("What to read", self.context_policy.as_deref()),
            ("Most files to change", cap.as_deref()),
            ("Validation command", Some(&self.validation)),
            ("Git", Some(git)),
            ("When done", supervisor_reports.then_some(&marker)),
        ];
        let lines = lines
            .into_iter()
            .filter_map(|(label, text)| Some(format!("{label}: {}", text.filter(|text| !text.is_empty())?)));

        let colours: Vec<String> = self.vision.color_samples.iter().map(ToString::to_string).collect();
        let images = format!(
            "Images to work from (look at them, with the {} tools if you cannot see them)",
            self.vision.service
        );
        let lists = [
            ("You may change only", &self.allowed_files[..]),
            ("You must not change", &self.forbidden_files),
            ("Expected outputs", &self.expected_outputs),
            ("Acceptance criteria", &self.acceptance_criteria),
            ("Do not", &self.what_not_to_do),
            (&images, &self.vision.image_files),
            ("Exact colours, to use rather than your own estimate", &colours),
            ("End with a report on", if supervisor_reports { &[] } else { &self.required_final_report_shape }),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(title, items)| format!("\n{title}:\n- {}", items.join("\n- ")));
        TEMPLATE.trim_end().replace("{sections}", &lines.chain(lists).collect::<Vec<_>>().join("\n"))
    }
}
