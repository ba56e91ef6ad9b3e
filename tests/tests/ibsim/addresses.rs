//! A node's addresses, as infiniband-diags gives them.

use madstack_tests::ibsim::Node;

/// The node's first LID, in decimal.
pub(crate) fn lid(node: Node<'_>) -> String {
    word_after("start", &node.run("ibaddr", &["-L"]))
}

pub(crate) fn gid(node: Node<'_>) -> String {
    word_after("GID", &node.run("ibaddr", &["-g"]))
}

fn word_after(label: &str, text: &str) -> String {
    text.split_whitespace().skip_while(|word| *word != label).nth(1).expect(text).into()
}
