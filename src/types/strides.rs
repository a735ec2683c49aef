//! The shape and strides of an array.

use std::ops::Range;

#[derive(Clone, Debug)]
pub(crate) struct StridedLayout {
    pub shape: Vec<usize>,
    /// In bytes, one for each axis.
    pub strides: Vec<isize>,
    pub element_bytes: usize,
}

impl StridedLayout {
    /// Whether the elements are in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.axes().rev().filter(|&(length, _)| length > 1);
        let step = |bytes: isize, (length, stride)| (stride == bytes).then(|| bytes * length);
        self.shape.contains(&0) || axes.try_fold(self.element_bytes as isize, step).is_some()
    }

    /// Returns the byte offsets, from the first element, of the lowest element and of the end of
    /// the highest.
    pub fn compute_extent(&self) -> Range<isize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let spans = || self.axes().map(|(length, stride)| (length - 1) * stride);
        let highest: isize = spans().map(|span| span.max(0)).sum();
        spans().map(|span| span.min(0)).sum()..highest + self.element_bytes as isize
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (isize, isize)> {
        self.shape.iter().zip(&self.strides).map(|(&length, &stride)| (length as isize, stride))
    }
}
