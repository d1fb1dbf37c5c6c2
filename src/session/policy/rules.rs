//! Claude's rules for tools, such as `Edit`, `Edit(docs/**)` and `Bash(npm test:*)`.

use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;

use crate::engine::{Action, BUILTIN_TOOLS, SCRIPT_TOOLS, SUBAGENT_TOOLS, ToolCall};
use crate::shell::{self, Words};

/// Claude Code's tools that ZCode lacks. Naming one is no slip, and there is nothing to deny.
const ABSENT_TOOLS: [&str; 8] =
    ["BashOutput", "KillShell", "LS", "LSP", "MultiEdit", "NotebookEdit", "NotebookRead", "SlashCommand"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolRule {
    tool: String,
    pattern: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("`{0}` is no tool rule. Write a tool's name, or one with a pattern, such as \"Bash(npm test:*)\".")]
    Malformed(String),
    #[error("The rule {0} cannot be enforced: ZCode uses that tool without asking. Deny the whole tool instead.")]
    Unenforceable(String),
}

impl ToolRule {
    /// Reads lists of rules, separated by commas or spaces.
    pub fn allowing(lists: &[String]) -> Result<Vec<Self>, RuleError> {
        let split = |list| {
            let mut depth = 0_i32;
            str::split(list, move |c: char| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                depth == 0 && (c == ',' || c.is_whitespace())
            })
        };
        lists.iter().map(String::as_str).flat_map(split).filter(|rule| !rule.is_empty()).map(Self::parse).collect()
    }

    /// As [`ToolRule::allowing`], but refuses a rule that could not be held to.
    pub fn denying(lists: &[String]) -> Result<Vec<Self>, RuleError> {
        let rules = Self::allowing(lists)?;
        let is_asked = |tool: &str| ["Bash", "Edit", "Write"].contains(&tool) || ABSENT_TOOLS.contains(&tool);
        match rules.iter().find_map(|rule| Some((&rule.tool, rule.pattern.as_ref()?)).filter(|_| !is_asked(&rule.tool)))
        {
            Some((tool, pattern)) => Err(RuleError::Unenforceable(format!("{tool}({pattern})"))),
            None => Ok(rules),
        }
    }

    /// Reads lists of bare names.
    pub fn names(lists: &[String]) -> Result<Vec<String>, RuleError> {
        let name = |rule: Self| match rule.pattern {
            None => Ok(rule.tool),
            Some(pattern) => Err(RuleError::Unenforceable(format!("{}({pattern})", rule.tool))),
        };
        Self::allowing(lists)?.into_iter().map(name).collect()
    }

    fn parse(text: &str) -> Result<Self, RuleError> {
        let malformed = || RuleError::Malformed(text.to_owned());
        let (tool, pattern) = match text.split_once('(') {
            None => (text, None),
            Some((tool, rest)) => (tool, Some(rest.strip_suffix(')').ok_or_else(malformed)?.trim())),
        };
        if tool.is_empty() || !tool.chars().all(|c| c.is_alphanumeric() || "_-.:*".contains(c)) {
            return Err(malformed());
        }
        // The engine's names are case-sensitive, and `bash` would otherwise deny nothing.
        let tool = BUILTIN_TOOLS.into_iter().find(|known| known.eq_ignore_ascii_case(tool)).unwrap_or(tool);
        let pattern = pattern.filter(|pattern| !["", "*"].contains(pattern));
        // The engine writes these two as `_` in the names of MCP tools.
        Ok(Self { tool: tool.replace(['.', ':'], "_"), pattern: pattern.map(str::to_owned) })
    }

    pub(super) fn whole_tool(&self) -> Option<&str> {
        self.pattern.is_none().then_some(&self.tool)
    }

    /// Whether the rule's pattern catches the call. One command of several is enough.
    pub(super) fn denies(&self, call: &ToolCall, target: Option<&Path>, workspace: &Path) -> bool {
        match call.action() {
            Action::Shell(script) => shell::possible_commands(script).iter().any(|words| self.matches_command(words)),
            // A write whose path is unknown might be the one that is meant.
            Action::Write(_) => self.is_for_paths() && target.is_none_or(|target| self.matches_path(target, workspace)),
            Action::Harmless | Action::Unknown => false,
        }
    }

    fn matches_command(&self, words: &Words) -> bool {
        let Some(pattern) = self.pattern.as_deref().filter(|_| self.tool == "Bash") else { return false };
        let prefix = pattern.strip_suffix(":*").or_else(|| pattern.strip_suffix(" *"));
        let stem = prefix.unwrap_or(pattern);
        let stem = shlex::split(stem).map_or_else(|| stem.to_owned(), |words| words.join(" "));
        let command = words.join(" ");
        wildcard(&stem, &command) || (prefix.is_some() && wildcard(&format!("{stem} *"), &command))
    }

    /// As in Claude Code, a path rule for either tool covers both.
    pub fn is_for_paths(&self) -> bool {
        self.pattern.is_some() && ["Edit", "Write"].contains(&self.tool.as_str())
    }

    /// Patterns are those of `.gitignore`, from the workspace, `~/` or, after `//`, the root.
    fn matches_path(&self, target: &Path, workspace: &Path) -> bool {
        let Some(pattern) = self.pattern.as_deref().filter(|_| self.is_for_paths()) else { return false };
        let (root, pattern): (PathBuf, &str) = match pattern {
            _ if pattern.starts_with("//") => ("/".into(), &pattern[1..]),
            _ if pattern.starts_with("~/") => {
                (std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default(), &pattern[1..])
            }
            _ if pattern.starts_with("./") => (workspace.into(), &pattern[1..]),
            // Claude Code reads one slash as the project's root, but nobody means that by the workspace's own path.
            _ if Path::new(pattern).starts_with(workspace) => ("/".into(), pattern),
            _ => (workspace.into(), pattern),
        };
        let Ok(relative) = target.strip_prefix(&root) else { return false };
        let mut builder = GitignoreBuilder::new("");
        let matcher = (builder.case_insensitive(cfg!(target_os = "macos")))
            .and_then(|builder| builder.add_line(None, pattern))
            .and_then(|builder| builder.build());
        matcher.is_ok_and(|matcher| matcher.matched_path_or_any_parents(relative, false).is_ignore())
    }
}

/// Whether the rules allow a call. Every command of a script must match one of them.
pub(super) fn allow(rules: &[ToolRule], call: &ToolCall, target: Option<&Path>, workspace: &Path) -> bool {
    let by_pattern = match call.action() {
        Action::Shell(script) => shell::plain_commands(script).is_some_and(|commands| {
            !commands.is_empty() && commands.iter().all(|words| rules.iter().any(|rule| rule.matches_command(words)))
        }),
        Action::Write(_) => target.is_some_and(|target| rules.iter().any(|rule| rule.matches_path(target, workspace))),
        Action::Harmless | Action::Unknown => false,
    };
    by_pattern || rules.iter().filter_map(ToolRule::whole_tool).any(|name| names_tool(name, &call.name))
}

/// Whether `name` means `tool`: itself, its other name, its MCP server, or a wildcard.
pub(super) fn names_tool(name: &str, tool: &str) -> bool {
    let is_its_server = name.starts_with("mcp__") && tool.strip_prefix(name).is_some_and(|rest| rest.starts_with("__"));
    let is_its_other_name =
        [SUBAGENT_TOOLS, SCRIPT_TOOLS].iter().any(|names| names.contains(&name) && names.contains(&tool));
    wildcard(name, tool) || is_its_server || is_its_other_name
}

/// A rule that would allow the call, for the user to copy.
pub(super) fn suggestion(call: &ToolCall) -> String {
    let commands = if let Action::Shell(script) = call.action() { shell::plain_commands(script) } else { None };
    match commands.as_deref() {
        Some([only]) => format!("\"Bash({}:*)\"", only.first().map_or("", String::as_str)),
        _ => call.name.clone(),
    }
}

/// Only `*` is special, and it matches any text.
fn wildcard(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some_and(|rest| rest.ends_with(last))
}
