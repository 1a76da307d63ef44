//! HTML as Markdown.

use std::time::{Duration, Instant};

use htmd::HtmlToMarkdown;
use htmd::options::Options;
use html5ever::tendril::TendrilSink;
use markup5ever_rcdom::{Handle, NodeData, RcDom};

const MAX_DEPTH: usize = 256;
const MAX_NODES: usize = 200_000;
/// Markdown gives every row of a table the cells of its widest.
const MAX_ROW_NODES: usize = 512;
const MAX_PARSE_TIME: Duration = Duration::from_secs(20);
/// How much is parsed between two looks at the limits.
const PIECE_BYTES: usize = 8 << 10;
const SKIPPED: [&str; 7] = [
    "script", "style", "noscript", "template", "svg", "iframe", "img",
];

/// The page's text, or why it was refused.
pub fn to_markdown(html: &str) -> Result<String, String> {
    let options = Options {
        pad_table_cells: false,
        ..Options::default()
    };
    let (document, unread) = parse(html)?;
    let mut text = HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(SKIPPED.into())
        .build()
        .convert(document)
        .map_err(|error| error.to_string())?;
    if !unread.is_empty() {
        text += "\n\n(The page has too much markup; the rest was not read.)";
    }
    Ok(text)
}

/// The tree, and the text that there was no room for. The parser opens and closes elements by
/// itself, so only the tree tells what a page costs.
fn parse(mut html: &str) -> Result<(Handle, &str), String> {
    let (dom, started) = (RcDom::default(), Instant::now());
    let document = dom.document.clone();
    let mut parser = html5ever::parse_document(dom, Default::default());
    while !html.is_empty() {
        let piece;
        (piece, html) = html.split_at(html.floor_char_boundary(PIECE_BYTES));
        parser.process(piece.into());
        if count_nodes(&document, 0)? > MAX_NODES || started.elapsed() > MAX_PARSE_TIME {
            break;
        }
    }
    Ok((parser.finish().document, html))
}

/// Fails on a tree that is too deep or a row that is too wide.
fn count_nodes(node: &Handle, depth: usize) -> Result<usize, String> {
    let (children, mut count) = (node.children.borrow(), 1);
    if let NodeData::Element {
        name,
        template_contents,
        ..
    } = &node.data
    {
        if depth > MAX_DEPTH {
            return Err(format!(
                "the page nests more than {MAX_DEPTH} elements deep"
            ));
        }
        if children.len() > MAX_ROW_NODES && &*name.local == "tr" {
            return Err("the page has a table that is too wide to read".into());
        }
        if let Some(contents) = &*template_contents.borrow() {
            count += count_nodes(contents, depth)?;
        }
    }
    for child in children.iter() {
        count += count_nodes(child, depth + 1)?;
    }
    Ok(count)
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

    #[test]
    fn a_small_page_cannot_cost_much() {
        let refusal = |html: String| to_markdown(&html).unwrap_err();
        assert!(refusal("<span><div></span>".repeat(100_000)).contains("deep"));
        assert!(refusal("<template>".repeat(100_000)).contains("deep"));
        assert!(refusal(format!("<table><tr>{}", "<th>".repeat(30_000))).contains("wide"));
        // Each paragraph gets its own copy of the elements that were left open.
        let open = String::from_iter((0..200).map(|n| format!("<b id={n}>")));
        let copies = format!("<p>{open}{}", "<p>x".repeat(100_000));
        assert!(!parse(&copies).unwrap().1.is_empty());
        let table = format!(
            "<table><tr><th>{}{}",
            "x".repeat(5000),
            "<tr><td>y".repeat(1000)
        );
        assert!(to_markdown(&table).unwrap().len() < 20_000);
    }
}
