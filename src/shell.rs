//! Splits a shell script into its commands, as far as a rule needs.

pub type Words = Vec<String>;

/// These change no file and run nothing.
const HARMLESS_REDIRECTIONS: [&str; 4] = ["2>&1", "2>/dev/null", ">/dev/null", "> /dev/null"];
/// Words after which another command can follow.
const WRAPPERS: &str = "! { bash builtin command dash do doas elif else env eval exec find if nice nohup sh sudo then \
                        time timeout until while xargs zsh";

/// The commands of a script that is no more than a list or pipeline of them.
/// `None` for one that could do more than its words show, such as by `$(…)` or `>`.
pub fn plain_commands(script: &str) -> Option<Vec<Words>> {
    let (mut commands, mut command) = (Vec::new(), String::new());
    let (mut rest, mut quote) = (script, None);
    while let Some(c) = rest.chars().next() {
        let ends_word = |after: &&str| after.is_empty() || after.starts_with([' ', '\n', ';', '|', '&']);
        if let (None, Some(after)) =
            (quote, HARMLESS_REDIRECTIONS.iter().find_map(|r| rest.strip_prefix(r).filter(ends_word)))
        {
            rest = after;
            continue;
        }
        rest = &rest[c.len_utf8()..];
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => {
                let escaped = rest.chars().next()?;
                rest = &rest[escaped.len_utf8()..];
                command.extend([c, escaped]);
                continue;
            }
            (_, '`') | (None, '(' | ')' | '<' | '>' | '#') => return None,
            (_, '$') if rest.starts_with(['(', '{', '[', '\'']) => return None,
            (None, '\'' | '"') => quote = Some(c),
            (None, ';' | '&' | '|' | '\n') => {
                commands.push(shlex::split(&std::mem::take(&mut command))?);
                continue;
            }
            _ => {}
        }
        command.push(c);
    }
    commands.push(shlex::split(&command)?);
    Some(commands.into_iter().filter(|words| !words.is_empty()).collect())
}

/// Everything that a script might run, erring towards too much.
pub fn possible_commands(script: &str) -> Vec<Words> {
    let mut found = Vec::new();
    for words in plain_commands(script).unwrap_or_else(|| pieces(script)) {
        let program = words.first().map_or("", |path| base_name(path));
        if words[0].contains('=') || WRAPPERS.split(' ').any(|wrapper| wrapper == program) {
            for piece in pieces(&words.join(" ")) {
                found.extend((0..piece.len()).map(|start| piece[start..].to_vec()));
            }
        }
        found.push(words);
    }
    let by_base_name =
        |words: &Words| [base_name(&words[0]).to_owned()].into_iter().chain(words[1..].to_vec()).collect();
    found.iter().map(by_base_name).chain(found.iter().cloned()).collect()
}

/// Ignores quoting, and splits wherever a command could begin.
fn pieces(script: &str) -> Vec<Words> {
    let unquoted = script.replace(['\'', '"', '\\'], "");
    let words = |piece: &str| piece.split_whitespace().map(str::to_owned).collect::<Words>();
    unquoted
        .split([';', '&', '|', '\n', '(', ')', '`', '<', '>'])
        .map(words)
        .filter(|words| !words.is_empty())
        .collect()
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
