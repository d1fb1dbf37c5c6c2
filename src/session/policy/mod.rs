//! Decides what the agent may do. The engine only ever runs in `build` or
//! `plan` mode, so that its requests come here.

mod rules;
#[cfg(test)]
mod tests;

use std::path::{Component, Path, PathBuf};

pub use rules::{RuleError, ToolRule};

use super::{Mode, Permissions};
use crate::engine::{
    ASK_USER_QUESTION, Action, BUILTIN_TOOLS, ENTER_PLAN_MODE, Request, RequestKind, SCRIPT_TOOLS, SUBAGENT_TOOLS,
    ToolCall, mcp_tool_prefix,
};
use crate::supervisor::{ENGINE_PLANS, Packet, PacketMode};
use crate::workspace;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    Ask { otherwise: Refusal },
    Deny(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// For the model: why, and what it may do instead.
    pub reason: String,
    /// For the user: how to allow it.
    pub remedy: String,
}

fn refusal(reason: impl Into<String>, remedy: impl Into<String>) -> Refusal {
    Refusal { reason: reason.into(), remedy: remedy.into() }
}

#[derive(Debug)]
pub struct Policy {
    workspace: PathBuf,
    /// For a session in a worktree, the user's own directory, which their rules may name.
    pub origin: Option<PathBuf>,
    pub permissions: Permissions,
    /// The names of the session's own MCP servers.
    pub mcp_servers: Vec<String>,
    /// The running turn's.
    pub packet: Option<Packet>,
}

impl Policy {
    pub fn new(workspace: PathBuf, permissions: Permissions) -> Self {
        Self { workspace, origin: None, permissions, mcp_servers: Vec::new(), packet: None }
    }

    /// Whether nothing may be changed.
    pub fn is_planning(&self) -> bool {
        self.cannot_leave_plan() || self.permissions.mode == Mode::Plan
    }

    fn cannot_leave_plan(&self) -> bool {
        self.permissions.read_only || self.packet.as_ref().is_some_and(|packet| packet.mode == PacketMode::Plan)
    }

    /// The tools that must not exist in the engine, since it runs some calls without asking.
    pub fn withheld_tools(&self) -> Vec<String> {
        let Permissions { disallowed, can_ask, read_only, mode, .. } = &self.permissions;
        let mut withheld: Vec<&str> = BUILTIN_TOOLS.into_iter().filter(|tool| self.is_withheld(tool)).collect();
        if self.is_withheld(SCRIPT_TOOLS[0]) || *read_only || *mode == Mode::Plan {
            withheld.extend(SCRIPT_TOOLS);
        }
        withheld.extend(disallowed.iter().filter_map(ToolRule::whole_tool));
        if !can_ask {
            withheld.extend([ENTER_PLAN_MODE, ASK_USER_QUESTION]);
        }
        // A subagent's profile can let it write unasked, even in plan mode.
        if *read_only || (*mode == Mode::Plan && !can_ask) {
            withheld.extend(SUBAGENT_TOOLS);
        }
        withheld.sort_unstable();
        withheld.dedup();
        withheld.into_iter().map(str::to_owned).collect()
    }

    fn is_withheld(&self, tool: &str) -> bool {
        let is_listed = |only: &Vec<String>| only.iter().any(|name| rules::names_tool(name, tool));
        let left_out = if tool.starts_with("mcp__") && !SCRIPT_TOOLS.contains(&tool) {
            let serves = |server: &String| rules::names_tool(&mcp_tool_prefix(server), tool);
            self.permissions.only_given_mcp_servers && !self.mcp_servers.iter().any(serves)
        } else {
            !self.permissions.only_tools.as_ref().is_none_or(is_listed)
        };
        left_out
            || self
                .permissions
                .disallowed
                .iter()
                .filter_map(ToolRule::whole_tool)
                .any(|name| rules::names_tool(name, tool))
    }

    /// Why a call must not run, whether or not the engine asks about it.
    pub fn forbids(&self, call: &ToolCall) -> Option<Refusal> {
        let target = self.target(call);
        let is_denied = |target: Option<&Path>, root: &Path| {
            self.permissions.disallowed.iter().any(|rule| rule.denies(call, target, root))
        };
        if self.is_withheld(&call.name) || self.here_or_at_origin(target.as_deref(), is_denied) {
            let reason = "The user has ruled this call out. Find another way, or say what you need.";
            return Some(refusal(reason, "--disallowed-tools or --tools rules it out."));
        }
        if self.is_planning() && SCRIPT_TOOLS.contains(&call.name.as_str()) {
            return Some(read_only_refusal());
        }
        let Action::Write(_) = call.action() else { return None };
        let inside = target.as_deref().and_then(|target| target.strip_prefix(&self.workspace).ok());
        if inside.is_some_and(|path| path.starts_with(ENGINE_PLANS)) {
            return None;
        }
        if self.is_planning() {
            return Some(read_only_refusal());
        }
        let packet = self.packet.as_ref().filter(|packet| !inside.is_some_and(|path| packet.may_write(path)))?;
        let reason = format!(
            "That file is outside this task's scope. You may change only: {}. If that is not enough, stop and say so.",
            packet.scope()
        );
        Some(refusal(reason, "To allow it, add the file to the packet's allowed_files."))
    }

    /// The first match wins: what is forbidden, what is allowed, and then the client.
    pub fn judge(&self, request: &Request) -> Ruling {
        let call = &request.call;
        if let Some(refusal) = self.forbids(call) {
            return Ruling::Deny(refusal);
        }
        let ask = |reason: &str, remedy: &str| Ruling::Ask { otherwise: refusal(reason, remedy) };
        match request.kind {
            RequestKind::Questions => {
                ask("Nobody is there to answer. Use your own judgement.", "Answer in the next prompt.")
            }
            RequestKind::Plan if self.cannot_leave_plan() => Ruling::Deny(read_only_refusal()),
            RequestKind::Plan => {
                ask("Give the plan as your answer, and stop.", "To carry it out, resume with --mode edit.")
            }
            // The engine runs the commands that only read without asking.
            RequestKind::Permission if self.is_planning() && matches!(call.action(), Action::Shell(_)) => {
                Ruling::Deny(read_only_refusal())
            }
            RequestKind::Permission if self.allows(call) => Ruling::Allow,
            RequestKind::Permission => Ruling::Ask { otherwise: self.unasked_refusal(call) },
        }
    }

    fn allows(&self, call: &ToolCall) -> bool {
        let target = self.target(call);
        let mode = if self.is_planning() { Mode::Plan } else { self.permissions.mode };
        let by_action = match call.action() {
            // Whatever a packet or plan mode does not allow has been denied already.
            Action::Write(_) if self.packet.is_some() || mode == Mode::Plan => true,
            Action::Write(_) => mode == Mode::Edit && target.as_deref().is_some_and(|target| self.is_editable(target)),
            Action::Shell(command) => {
                self.packet.as_ref().is_some_and(|packet| packet.validation.trim() == command.trim())
            }
            Action::Harmless | Action::Unknown => false,
        };
        by_action
            || mode == Mode::Yolo
            || self.here_or_at_origin(target.as_deref(), |target, root| {
                rules::allow(&self.permissions.allowed, call, target, root)
            })
    }

    fn here_or_at_origin(&self, target: Option<&Path>, holds: impl Fn(Option<&Path>, &Path) -> bool) -> bool {
        let inside = target.and_then(|target| target.strip_prefix(&self.workspace).ok());
        holds(target, &self.workspace)
            || self
                .origin
                .as_ref()
                .zip(inside)
                .is_some_and(|(origin, inside)| holds(Some(&origin.join(inside)), origin))
    }

    fn is_editable(&self, target: &Path) -> bool {
        let is_git = |part: Component<'_>| part.as_os_str().eq_ignore_ascii_case(".git");
        (std::iter::once(&self.workspace).chain(&self.permissions.extra_dirs))
            .filter_map(|root| target.strip_prefix(root).ok())
            .any(|inside| !inside.components().any(is_git))
    }

    fn unasked_refusal(&self, call: &ToolCall) -> Refusal {
        let instead = match (&self.packet, call.action()) {
            (Some(packet), Action::Shell(_)) => format!("The only command that you may run is: {}", packet.validation),
            _ => "Go on without it, or say what you need.".to_owned(),
        };
        let editable = self.target(call).is_some_and(|target| self.is_editable(&target));
        let remedy = format!(
            "To allow it, use mode {}, or add {} to --allowed-tools (ZCODE_BRIDGE_ALLOWED_TOOLS).",
            if editable { "edit (acceptEdits)" } else { "yolo (bypassPermissions)" },
            rules::suggestion(call)
        );
        refusal(format!("This call needs the user's permission, and nobody is there to give it. {instead}"), remedy)
    }

    /// The absolute path that a write would really reach.
    fn target(&self, call: &ToolCall) -> Option<PathBuf> {
        let Action::Write(Some(path)) = call.action() else { return None };
        let root = Path::new("/");
        Some(root.join(workspace::resolve(root, &self.workspace.join(path)).ok()??))
    }
}

fn read_only_refusal() -> Refusal {
    let reason = "This session may not change anything. Describe the change instead of making it.";
    refusal(reason, "The session is read-only or in plan mode.")
}
