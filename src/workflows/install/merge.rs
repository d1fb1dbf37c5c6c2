//! Puts one item of ours into a file of the user's, and leaves the rest as they wrote it.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::RawValue;
use toml_edit::{DocumentMut, Item, Table};

use crate::mask;

/// The markers are zcode-supervisor's, so that our block takes the place of its block.
const BEGIN: &str = "<!-- BEGIN ZCODE SUPERVISOR ROUTING -->";
const END: &str = "<!-- END ZCODE SUPERVISOR ROUTING -->";
const CODEX_SERVER: &str = "zcode";

pub struct Merged {
    /// The whole file, with our item in it.
    pub text: String,
    /// Whether that item took the place of an earlier one.
    pub was_present: bool,
}

pub fn marked_block(old: &str, body: &str) -> Result<Merged, String> {
    let block = format!("{BEGIN}\n{body}{END}");
    // A marker counts only on a line of its own: prose may quote one.
    let lines_with = |marker| old.lines().map(str::trim).filter(|line| *line == marker).collect::<Vec<_>>();
    match (&lines_with(BEGIN)[..], &lines_with(END)[..]) {
        ([], []) => {
            let gap = if old.is_empty() {
                ""
            } else if old.ends_with('\n') {
                "\n"
            } else {
                "\n\n"
            };
            Ok(Merged { text: [old, &line_ends_of(old, &format!("{gap}{block}\n"))].concat(), was_present: false })
        }
        ([begin], [end]) if offset(old, begin) < offset(old, end) => {
            let marked = &old[offset(old, begin)..offset(old, end) + END.len()];
            Ok(Merged { text: splice(old, marked, &line_ends_of(old, &block)), was_present: true })
        }
        _ => Err(format!("it must have one line {BEGIN} and, below it, one line {END}, or neither")),
    }
}

pub fn codex_server(old: &str, entry: &str) -> Result<Merged, String> {
    // The error's own text quotes the line, which may hold a token.
    let parse = |text: &str| {
        text.parse::<DocumentMut>().map_err(|error| {
            let line = text.bytes().take(error.span().unwrap_or_default().start).filter(|&byte| byte == b'\n').count();
            format!("{} at line {}", error.message().trim_end(), line + 1)
        })
    };
    let mut config = parse(old)?;
    let mut headless = Table::new();
    headless.set_implicit(true);
    let servers = config.entry("mcp_servers").or_insert(Item::Table(headless));
    let servers = servers.as_table_like_mut().ok_or("`mcp_servers` is not a table")?;
    let was_present = servers.contains_key(CODEX_SERVER);
    let ours = servers.entry(CODEX_SERVER).or_insert(toml_edit::table());
    let ours = ours.as_table_like_mut().ok_or("`mcp_servers.zcode` is not a table")?;
    // Key by key, so that the user's own additions, such as `env`, outlive --force.
    for (key, value) in parse(entry)?.iter() {
        ours.insert(key, value.clone());
    }
    Ok(Merged { text: line_ends_of(old, &config.to_string().replace("\r\n", "\n")), was_present })
}

/// Adds to `mcp.servers` if the file has that, and else to `mcpServers`.
pub fn json_server(old: &str, name: &str, entry: &str) -> Result<Merged, String> {
    let old = if old.trim().is_empty() { "{}\n" } else { old };
    let root = members(old).map_err(|error| format!("it is not a JSON object: {}", mask::without_values(&error)))?;
    let nested = root.get("mcp").and_then(|mcp| members(mcp.get()).ok()?.remove("servers"));
    let (object, key, value) = match nested.or(root.get("mcpServers").copied()) {
        Some(servers) => (servers.get(), name, entry.to_owned()),
        None => (old.trim(), "mcpServers", format!("{{\n    {}: {entry}\n  }}", json!(name))),
    };
    let present = members(object).map_err(|_| "its list of servers is not an object")?;
    if let Some(earlier) = present.get(key) {
        return Ok(Merged { text: splice(old, earlier.get(), &value), was_present: true });
    }
    let line = old[..offset(old, object)].rsplit('\n').next().unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let closing = &object[object[..object.len() - 1].trim_end().len()..];
    let comma = if present.is_empty() { "" } else { "," };
    let addition = format!("{comma}\n{indent}  {}: {value}\n{indent}}}", json!(key));
    Ok(Merged { text: splice(old, closing, &line_ends_of(old, &addition)), was_present: false })
}

/// The members of a JSON object, as slices of its text.
fn members(object: &str) -> serde_json::Result<BTreeMap<String, &RawValue>> {
    serde_json::from_str(object)
}

/// Where `part`, which is a slice of `whole`, begins.
fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

fn splice(whole: &str, part: &str, replacement: &str) -> String {
    let start = offset(whole, part);
    [&whole[..start], replacement, &whole[start + part.len()..]].concat()
}

fn line_ends_of(model: &str, text: &str) -> String {
    if model.contains("\r\n") { text.replace('\n', "\r\n") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_the_text_around_it() {
        let first = marked_block("Mine\r\nno end", "one\n").unwrap().text;
        assert_eq!(first, format!("Mine\r\nno end\r\n\r\n{BEGIN}\r\none\r\n{END}\r\n"));
        let second = marked_block(&format!("{first}After"), "two\n").unwrap();
        assert!(second.was_present);
        assert_eq!(second.text, first.replace("one", "two") + "After");
    }

    #[test]
    fn unpaired_markers_are_refused_and_quoted_ones_ignored() {
        for text in [format!("{BEGIN}\nmine"), format!("{END}\n{BEGIN}"), format!("{BEGIN}\n{BEGIN}\n{END}")] {
            assert!(marked_block(&text, "").is_err(), "{text}");
        }
        assert!(!marked_block(&format!("See `{BEGIN}`.\n"), "").unwrap().was_present);
    }

    #[test]
    fn a_json_server_is_added_in_place() {
        let add = |old| json_server(old, "v", "1").unwrap().text;
        assert_eq!(add(""), "{\n  \"mcpServers\": {\n    \"v\": 1\n  }\n}\n");
        assert_eq!(
            add(r#"{"z":1.50,"mcp":{"servers":{"b":2}}}"#),
            "{\"z\":1.50,\"mcp\":{\"servers\":{\"b\":2,\n  \"v\": 1\n}}}"
        );
        assert_eq!(add(r#"{"mcpServers": {"v": {}, "a": 2}}"#), r#"{"mcpServers": {"v": 1, "a": 2}}"#);
        assert!(json_server(r#"{"mcpServers": []}"#, "v", "1").is_err());
    }

    #[test]
    fn a_toml_server_joins_any_form_of_table() {
        let forms = [
            "",
            "# mine\nmodel = 'x'",
            "[mcp_servers.a]\nurl = 'u'\n[z]\n",
            "mcp_servers = {a = {}}",
            "mcp_servers.a.b = 1",
        ];
        for old in forms {
            let new = codex_server(old, "command = 'c'\n").unwrap().text;
            assert_eq!(
                new.parse::<DocumentMut>().unwrap()["mcp_servers"]["zcode"]["command"].as_str(),
                Some("c"),
                "{new}"
            );
            assert_eq!(codex_server(&new, "command = 'c'\n").unwrap().text, new);
        }
    }
}
