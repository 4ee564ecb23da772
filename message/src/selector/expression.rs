//! A compiled selector and its evaluation in three-valued logic, where `None` is unknown.

use super::field::{Field, Scope};
use super::like::Pattern;
use super::operand::{Arithmetic, Comparison, Operand};

/// Chains of operators are flat, so only nesting, which the parser bounds, makes the tree deep.
pub enum Expression {
    Constant(Operand<'static>),
    Text { text: Box<str>, is_untyped: bool },
    Identifier(Field, Box<str>),
    Compute(Box<Expression>, Vec<(Arithmetic, Expression)>),
    Compare(Comparison, Box<[Expression; 2]>),
    Between { is_negated: bool, operands: Box<[Expression; 3]> },
    In(Box<Expression>, foldhash::HashSet<String>),
    Like(Box<Expression>, Box<Pattern>),
    IsNull(Box<Expression>),
    Not(Box<Expression>),
    And(Vec<Expression>),
    Or(Vec<Expression>),
}

use Expression::*;

impl Expression {
    pub fn truth<'a>(&'a self, scope: &Scope<'a>) -> Option<bool> {
        match self {
            Compare(comparison, sides) => comparison.apply(sides[0].value(scope), sides[1].value(scope)),
            Between { is_negated, operands } => {
                let [value, low, high] = operands.each_ref().map(|operand| operand.value(scope));
                let (with_low, with_high) = match is_negated {
                    true => (Comparison::Less, Comparison::Greater),
                    false => (Comparison::AtLeast, Comparison::AtMost),
                };
                combine(*is_negated, [with_low.apply(value, low), with_high.apply(value, high)])
            }
            In(subject, set) => subject.test_text(scope, |text| set.contains(text)),
            Like(subject, pattern) => subject.test_text(scope, |text| pattern.matches(text)),
            IsNull(subject) => Some(matches!(subject.value(scope), Operand::Null)),
            Not(inner) => inner.truth(scope).map(|truth| !truth),
            And(terms) => combine(false, terms.iter().map(|term| term.truth(scope))),
            Or(terms) => combine(true, terms.iter().map(|term| term.truth(scope))),
            Constant(_) | Text { .. } | Identifier(..) | Compute(..) => self.value(scope).boolean(),
        }
    }

    #[inline]
    fn value<'a>(&'a self, scope: &Scope<'a>) -> Operand<'a> {
        match self {
            Constant(operand) => *operand,
            Text { text, is_untyped: false } => Operand::Text(text),
            Text { text, is_untyped: true } => Operand::Untyped(text),
            Identifier(Field::Application, name) => scope.property(name),
            Identifier(field, name) => scope.read(*field, name),
            Compute(first, rest) => {
                rest.iter().fold(first.value(scope), |left, (operator, right)| operator.apply(left, right.value(scope)))
            }
            _ => self.truth(scope).map_or(Operand::Null, Operand::Bool),
        }
    }

    fn test_text<'a>(&'a self, scope: &Scope<'a>, test: impl FnOnce(&str) -> bool) -> Option<bool> {
        match self.value(scope) {
            Operand::Null => None,
            value => Some(value.with_text(test) == Some(true)),
        }
    }
}

/// OR if true is `decisive`, AND if false is.
fn combine(decisive: bool, terms: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for term in terms {
        match term {
            Some(truth) if truth == decisive => return term,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
