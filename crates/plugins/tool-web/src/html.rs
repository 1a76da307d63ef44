//! HTML as Markdown.

use htmd::HtmlToMarkdown;
use htmd::options::{NestingDepthLimit, Options};

const MAX_DEPTH: usize = 256;
const SKIPPED: [&str; 7] = [
    "script", "style", "noscript", "template", "svg", "iframe", "img",
];
/// Elements that need no closing tag.
const UNCLOSED: &str = "area base br col dd dt embed hr img input li link \
    meta option p param source td th tr track wbr a";

/// The page's text, or why it was refused.
pub fn to_markdown(html: &str) -> Result<String, String> {
    let too_deep = || format!("the page nests more than {MAX_DEPTH} elements deep");
    if is_far_too_deep(html) {
        return Err(too_deep());
    }
    let options = Options {
        nesting_depth_limit: NestingDepthLimit::Error(MAX_DEPTH),
        ..Options::default()
    };
    HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(SKIPPED.into())
        .build()
        .convert(html)
        .map_err(|_| too_deep())
}

/// Parsing takes time in proportion to depth for every tag, so depth is first judged roughly.
fn is_far_too_deep(html: &str) -> bool {
    let mut open: Vec<&str> = Vec::new();
    for tag in html.split('<').skip(1) {
        let (closes, tag) = tag
            .strip_prefix('/')
            .map_or((false, tag), |tag| (true, tag));
        let name = tag
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .next()
            .unwrap_or_default();
        let is = |other: &str| other.eq_ignore_ascii_case(name);
        let in_script = open
            .last()
            .is_some_and(|last| last.eq_ignore_ascii_case("script"));
        if closes {
            open.truncate(
                open.iter()
                    .rposition(|other| is(other))
                    .unwrap_or(open.len()),
            );
        } else if !in_script
            && name.starts_with(char::is_alphabetic)
            && !UNCLOSED.split(' ').any(is)
        {
            open.push(name);
        }
        // Inside an SVG, a tag may close itself.
        if !closes
            && tag
                .split('>')
                .next()
                .is_some_and(|inside| inside.ends_with('/'))
            && open.contains(&"svg")
        {
            open.pop_if(|last| is(last));
        }
        if open.len() > MAX_DEPTH * 4 {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_pages_are_refused_and_long_sloppy_ones_are_not() {
        assert_eq!(
            to_markdown(&format!("{}x", "<div>".repeat(MAX_DEPTH - 10))).as_deref(),
            Ok("x")
        );
        for depth in [MAX_DEPTH + 10, 500_000] {
            assert!(
                to_markdown(&"<div></b>".repeat(depth))
                    .unwrap_err()
                    .contains("256 elements deep")
            );
        }
        let sloppy = format!(
            "<script>{}</script><svg>{}</svg>{}",
            "a<b;".repeat(2000),
            "<path/>".repeat(2000),
            "<p>x<br>".repeat(2000)
        );
        assert_eq!(to_markdown(&sloppy).unwrap().matches('x').count(), 2000);
    }
}
