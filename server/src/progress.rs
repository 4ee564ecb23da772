//! Progress bars. They show only where standard error is a terminal, and vanish when dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Takes the number of messages done, and the total.
pub fn messages(doing: &'static str) -> impl Fn(u64, u64) {
    let bar = bar("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left").with_message(doing);
    move |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}

pub fn bytes(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let Some(total) = total else { return bar("{msg} {spinner} {bytes}, {bytes_per_sec}").with_message(doing) };
    let bar = bar("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left").with_message(doing);
    bar.set_length(total);
    bar
}
