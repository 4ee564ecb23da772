//! Reads an input as a row of decisions. A zero is the ordinary choice, and zeros follow the end.

pub struct Choices<'a>(pub &'a [u8]);

impl<'a> Choices<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Mostly `usual`, and now and then a small number or an extreme one.
    pub fn near(&mut self, usual: u32) -> u32 {
        match self.byte() {
            0..232 => usual,
            small @ 232..250 => u32::from(small - 232),
            _ => self.pick(&[u32::MAX, 1 << 31, (1 << 31) - 1, 512, usual.wrapping_add(1), usual.wrapping_sub(1)]),
        }
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.below(64).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Mostly one of `usual`, and now and then any text.
    pub fn text(&mut self, usual: &[&'a str]) -> &'a str {
        match self.byte() {
            240.. => self.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()),
            index => usual[usize::from(index) % usual.len()],
        }
    }

    /// The length of a body: mostly small, and now and then enough to page, or to go in chunks.
    pub fn body_len(&mut self) -> usize {
        match self.byte() {
            255 => spillway_message::CHUNK_SIZE - 128 + usize::from(self.byte()).pow(2) * 5,
            240.. => 9000,
            len => usize::from(len % 16),
        }
    }
}
