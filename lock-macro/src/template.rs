//! The grammar of a key template.

use std::fmt;

use proc_macro2::Span;
use syn::{Ident, Index, LitStr, Member};
use unicode_ident::{is_xid_continue, is_xid_start};

pub struct Template {
    pub literal: LitStr,
    pub parts: Vec<Part>,
}

#[derive(Debug, PartialEq)]
pub enum Part {
    Text(String),
    Value(Placeholder),
}

/// `<user.address.0>`, or with `each`, `<order.ids..>`. Names are kept without `r#`.
#[derive(Debug, PartialEq)]
pub struct Placeholder {
    pub name: String,
    pub fields: Vec<String>,
    pub each: bool,
}

impl Template {
    pub fn new(literal: LitStr) -> syn::Result<Self> {
        match parse(&literal.value()) {
            Ok(parts) => Ok(Self { literal, parts }),
            Err(message) => Err(syn::Error::new(literal.span(), message)),
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value(placeholder) => Some(placeholder),
            Part::Text(_) => None,
        })
    }
}

fn parse(template: &str) -> Result<Vec<Part>, String> {
    if template.trim().is_empty() {
        return Err("the key is blank; write a name such as \"lock:order:<id>\"".into());
    }
    let mut parts = Vec::new();
    let mut rest = template;
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        if matches!(first, '<' | '>') {
            match rest.strip_prefix(first) {
                Some(after) => rest = after,
                None if first == '>' => {
                    return Err("this key has a `>` that closes nothing; \
                                write `<name>` for a placeholder, or `>>` for a literal `>`"
                        .into());
                }
                None => {
                    rest = push_placeholder(&mut parts, rest)?;
                    continue;
                }
            }
        }
        match parts.last_mut() {
            Some(Part::Text(text)) => text.push(first),
            _ => parts.push(Part::Text(first.into())),
        }
    }
    Ok(parts)
}

/// Reads what follows a `<`, and returns what follows its `>`.
fn push_placeholder<'a>(parts: &mut Vec<Part>, rest: &'a str) -> Result<&'a str, String> {
    let closed = rest.split_once('>');
    let Some((inside, after)) = closed.filter(|(inside, _)| !inside.contains('<')) else {
        let name = match leading_path(rest) {
            "" => "name",
            name => name,
        };
        return Err(format!(
            "this key has a `<` that is never closed; \
             write `<{name}>` for a placeholder, or `<<` for a literal `<`"
        ));
    };
    let placeholder = Placeholder::parse(inside.trim())?;
    if let Some(Part::Value(previous)) = parts.last() {
        return Err(format!(
            "`{previous}{placeholder}` gives the same key for 1 and 23 as for 12 and 3; \
             put a separator between them: `{previous}:{placeholder}`"
        ));
    }
    parts.push(Part::Value(placeholder));
    Ok(after)
}

/// The `user.id` of `user.id}:cart`.
pub fn leading_path(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
    text[..end.unwrap_or(text.len())].trim_end_matches('.')
}

impl Placeholder {
    fn parse(inside: &str) -> Result<Self, String> {
        if inside.is_empty() {
            return Err("`<>` is empty; write an argument's name in it, \
                        or `<<>>` for a literal `<>`"
                .into());
        }
        let path = inside.strip_suffix("..");
        let mut steps = path.unwrap_or(inside).split('.').map(str::trim);
        let name = steps.next().and_then(identifier);
        match (name, steps.map(field).collect()) {
            (Some(name), Some(fields)) => Ok(Self {
                name,
                fields,
                each: path.is_some(),
            }),
            _ => Err(format!(
                "`<{}>` is not a placeholder; write an argument and its fields, such as `<id>` or \
                 `<user.id>`, and pass anything computed or formatted as an argument",
                inside.escape_debug(),
            )),
        }
    }

    pub fn members(&self, span: Span) -> impl Iterator<Item = Member> {
        self.fields.iter().map(move |field| match field.parse() {
            Ok(index) => Member::Unnamed(Index { index, span }),
            // Raw, for a field like `type`.
            Err(_) => Member::Named(Ident::new_raw(field, span)),
        })
    }
}

fn identifier(text: &str) -> Option<String> {
    let name = text.strip_prefix("r#").unwrap_or(text);
    let mut chars = name.chars();
    let starts_well = chars.next().is_some_and(|c| c == '_' || is_xid_start(c));
    (starts_well && chars.all(is_xid_continue)).then(|| name.to_owned())
}

fn field(text: &str) -> Option<String> {
    let is_index = text.parse::<u32>().is_ok_and(|n| n.to_string() == text);
    let can_be_raw = |name: &String| !["_", "self", "Self", "super", "crate"].contains(&&**name);
    let index = is_index.then(|| text.to_owned());
    index.or_else(|| identifier(text).filter(can_be_raw))
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for field in &self.fields {
            write!(f, ".{field}")?;
        }
        f.write_str(if self.each { "..>" } else { ">" })
    }
}
