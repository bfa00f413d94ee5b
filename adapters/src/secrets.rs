//! Redacts secrets in text from servers, which often echo what they were sent.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;

/// A secret shorter than this is redacted only where it is a whole word. Local servers are given
/// keys such as `x`, which would otherwise be redacted all through a message.
pub const SHORT_SECRET: usize = 8;
#[cfg(feature = "mcp")]
const LONG_SEGMENT: usize = 12;

/// `text` with every secret hidden.
pub fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a String>) -> String {
    let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
    // The longest goes first, since one secret may hold another.
    let all = secrets.flat_map(|secret| escaped_forms(secret)).map(|it| (Reverse(it.len()), it));
    BTreeSet::from_iter(all).iter().fold(text.into(), |text, (_, secret)| redact_one(&text, secret))
}

/// A secret as it is, and as JSON and URLs escape it.
fn escaped_forms(secret: &str) -> [String; 4] {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let quoted = serde_json::Value::from(secret).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let url = utf8_percent_encode(secret, RESERVED).to_string();
    [secret.into(), json.into(), json.replace('/', r"\/"), url]
}

/// The parts of a `USER:PASSWORD`, and its encoding for basic authentication.
pub fn in_login(login: &str) -> Vec<String> {
    login.splitn(2, ':').map(String::from).chain([BASE64_STANDARD.encode(login)]).collect()
}

/// A URL's credentials and query values, in each form that a server might echo.
pub fn in_url(url: &Url) -> Vec<String> {
    let query = url.query().unwrap_or_default().split('&');
    let secrets = query.filter_map(|pair| Some(pair.split_once('=')?.1));
    let secrets = secrets.chain([url.username(), url.password().unwrap_or_default()]);
    secrets.flat_map(|secret| [secret.into(), decode(secret)]).chain(login(url)).collect()
}

/// Like [`in_url`], with the segments of the path that are long enough to be keys.
#[cfg(feature = "mcp")]
pub fn in_whole_url(url: &Url) -> Vec<String> {
    let segments = url.path().split('/').filter(|segment| segment.len() >= LONG_SEGMENT);
    in_url(url).into_iter().chain(segments.flat_map(|it| [it.into(), decode(it)])).collect()
}

/// What looks like a key among a program's arguments: in a URL, or as the value of a flag that
/// is named for one.
#[cfg(feature = "mcp")]
pub fn in_arguments(args: &[String]) -> Vec<String> {
    let names_a_key = |flag: &str| {
        let flag = flag.to_ascii_lowercase();
        ["key", "token", "pass", "secret", "auth"].iter().any(|word| flag.contains(word))
    };
    let separate =
        args.windows(2).filter(|pair| pair[0].starts_with('-') && !pair[0].contains('='));
    let separate = separate.map(|pair| (&*pair[0], &*pair[1]));
    let pairs = separate.chain(args.iter().filter_map(|arg| arg.split_once('=')));
    let urls = args.iter().map(String::as_str).chain(pairs.clone().map(|(_, value)| value));
    let urls = urls.filter_map(|arg| Url::parse(arg).ok()).flat_map(|url| in_url(&url));
    pairs
        .filter(|(flag, _)| names_a_key(flag))
        .map(|(_, value)| value.to_owned())
        .chain(urls)
        .collect()
}

/// A URL's user and password, encoded for basic authentication.
pub fn login(url: &Url) -> Option<String> {
    let user = url.username();
    let password = url.password().unwrap_or_default();
    (!user.is_empty() || !password.is_empty())
        .then(|| BASE64_STANDARD.encode(format!("{}:{}", decode(user), decode(password))))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn redact_one(text: &str, secret: &str) -> String {
    let mut shown = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let in_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= SHORT_SECRET || !in_word {
            shown.extend([&text[copied..start], "[hidden]"]);
            copied = end;
        }
    }
    shown + &text[copied..]
}
