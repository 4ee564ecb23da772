//! The grammar of selectors, with a method for each level of precedence.

use super::expression::Expression::{self, *};
use super::field::Field;
use super::lexer::{self, Token};
use super::like::Pattern;
use super::operand::Arithmetic::{self, *};
use super::operand::Comparison::*;
use super::operand::Operand;
use super::{Compiled, SelectorError};

type Parsed<T = Expression> = Result<T, SelectorError>;

pub fn compile(text: &str, max_size: usize, max_depth: usize) -> Parsed<Compiled> {
    if text.len() > max_size {
        return Err(SelectorError::new(text, max_size, format!("at most {max_size} bytes (limits.selector-size)")));
    }
    let (mut rest, mut converts_text, mut hyphens) = (text, false, false);
    while let Some((prefix, after)) = rest.split_once(':') {
        match prefix.trim_start() {
            "convert_string_expressions" => converts_text = true,
            "hyphenated_props" => hyphens = true,
            _ => break,
        }
        rest = after;
    }
    let mut parser =
        Parser { text, tokens: lexer::tokens(text, rest, hyphens)?, next: 0, depth: 0, max_depth, converts_text };
    let condition = parser.or()?;
    if *parser.peek() != Token::End {
        return Err(parser.error(parser.next, "an operator or the end"));
    }
    Ok(Compiled { text: text.into(), condition: parser.condition(0, condition)?, converts_text })
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    max_depth: usize,
    converts_text: bool,
}

type Rule<P> = fn(&mut P) -> Parsed;

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.logic("OR", Self::and, Or)
    }

    fn and(&mut self) -> Parsed {
        self.logic("AND", Self::not, And)
    }

    fn logic(&mut self, keyword: &'static str, term: Rule<Self>, join: fn(Vec<Expression>) -> Expression) -> Parsed {
        let (start, first) = (self.next, term(self)?);
        if *self.peek() != Token::Symbol(keyword) {
            return Ok(first);
        }
        let mut terms = vec![self.condition(start, first)?];
        while self.take(keyword) {
            let (start, next) = (self.next, term(self)?);
            terms.push(self.condition(start, next)?);
        }
        Ok(join(terms))
    }

    fn not(&mut self) -> Parsed {
        if !self.take("NOT") {
            return self.comparison();
        }
        let (start, inner) = (self.next, self.nested(Self::not)?);
        Ok(Not(self.condition(start, inner)?.into()))
    }

    fn comparison(&mut self) -> Parsed {
        let (start, left) = (self.next, self.sum()?);
        let operators = [("=", Equal), ("<>", Unequal), ("<", Less), ("<=", AtMost), (">", Greater), (">=", AtLeast)];
        Ok(match self.take_any(&operators) {
            Some(comparison) if comparison.is_ordering() => {
                Compare(comparison, [self.numeric(start, left)?, self.number(Self::sum)?].into())
            }
            Some(comparison) => Compare(comparison, [left, self.sum()?].into()),
            None => self.predicate(start, left)?,
        })
    }

    fn predicate(&mut self, start: usize, left: Expression) -> Parsed {
        let (has_is, is_negated) = (self.take("IS"), self.take("NOT"));
        let test = if has_is {
            self.expect("NULL")?;
            IsNull(self.identifier(start, left)?)
        } else if self.take("BETWEEN") {
            let (value, low) = (self.numeric(start, left)?, self.number(Self::sum)?);
            self.expect("AND")?;
            return Ok(Between { is_negated, operands: [value, low, self.number(Self::sum)?].into() });
        } else if self.take("IN") {
            In(self.identifier(start, left)?, self.strings()?)
        } else if self.take("LIKE") {
            Like(self.identifier(start, left)?, self.pattern()?.into())
        } else if is_negated {
            return Err(self.error(self.next, "BETWEEN, IN or LIKE"));
        } else {
            left
        };
        Ok(if is_negated { Not(test.into()) } else { test })
    }

    fn strings(&mut self) -> Parsed<foldhash::HashSet<String>> {
        self.expect("(")?;
        let mut set = foldhash::HashSet::from_iter([self.string()?]);
        while self.take(",") {
            set.insert(self.string()?);
        }
        self.expect(")").map(|()| set)
    }

    fn pattern(&mut self) -> Parsed<Pattern> {
        let (start, pattern) = (self.next, self.string()?);
        let escape = match self.take("ESCAPE") {
            true => Some(self.string()?.parse().map_err(|_| self.error(self.next - 1, "one escape character"))?),
            false => None,
        };
        Pattern::new(&pattern, escape).map_err(|expected| self.error(start, expected))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&[("+", Add), ("-", Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&[("*", Multiply), ("/", Divide), ("%", Remainder)], Self::unary)
    }

    fn arithmetic(&mut self, operators: &[(&'static str, Arithmetic)], term: Rule<Self>) -> Parsed {
        let (start, first, mut rest) = (self.next, term(self)?, Vec::new());
        while let Some(operator) = self.take_any(operators) {
            rest.push((operator, self.number(term)?));
        }
        Ok(if rest.is_empty() { first } else { Compute(self.numeric(start, first)?.into(), rest) })
    }

    fn unary(&mut self) -> Parsed {
        let sign = self.take_any(&[("+", 1), ("-", -1)]);
        let expression = match (self.peek().clone(), sign) {
            (Token::Number(literal), _) => Constant(
                lexer::number(literal, sign == Some(-1)).ok_or_else(|| self.error(self.next, "a long or a double"))?,
            ),
            (_, Some(sign)) => {
                let operand = self.nested(|parser| parser.number(Self::unary))?;
                return Ok(Compute(operand.into(), vec![(Multiply, Constant(Operand::Long(sign)))]));
            }
            (Token::Symbol("("), _) => {
                self.next += 1;
                let inner = self.nested(Self::or)?;
                return self.expect(")").map(|()| inner);
            }
            (Token::Symbol(word @ ("TRUE" | "FALSE")), _) => Constant(Operand::Bool(word == "TRUE")),
            (Token::Text(text), _) => Text { text: text.into(), is_untyped: self.converts_text },
            (Token::Name(name), _) => Identifier(Field::named(&name), name.into()),
            _ => return Err(self.error(self.next, "a name, a literal or (")),
        };
        self.next += 1;
        Ok(expression)
    }

    fn nested(&mut self, rule: Rule<Self>) -> Parsed {
        if self.depth == self.max_depth {
            return Err(self.error(
                self.next - 1,
                format!("at most {} levels of nesting (limits.selector-depth)", self.max_depth),
            ));
        }
        self.depth += 1;
        rule(self).inspect(|_| self.depth -= 1)
    }

    fn number(&mut self, rule: Rule<Self>) -> Parsed {
        let (start, expression) = (self.next, rule(self)?);
        self.numeric(start, expression)
    }

    fn numeric(&self, start: usize, expression: Expression) -> Parsed {
        match expression {
            Constant(Operand::Long(_) | Operand::Double(_)) | Identifier(..) | Compute(..) => Ok(expression),
            Text { is_untyped: true, .. } => Ok(expression),
            _ => Err(self.error(start, "a number")),
        }
    }

    fn condition(&self, start: usize, expression: Expression) -> Parsed {
        match expression {
            Constant(Operand::Long(_) | Operand::Double(_)) | Text { .. } | Compute(..) => {
                Err(self.error(start, "a condition"))
            }
            _ => Ok(expression),
        }
    }

    fn identifier(&self, start: usize, expression: Expression) -> Parsed<Box<Expression>> {
        if matches!(expression, Identifier(..)) { Ok(expression.into()) } else { Err(self.error(start, "a name")) }
    }

    fn string(&mut self) -> Parsed<String> {
        let Token::Text(text) = self.peek().clone() else {
            return Err(self.error(self.next, "a string in single quotes"));
        };
        self.next += 1;
        Ok(text)
    }

    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].1
    }

    fn take(&mut self, symbol: &'static str) -> bool {
        let is_next = *self.peek() == Token::Symbol(symbol);
        self.next += usize::from(is_next);
        is_next
    }

    fn take_any<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(symbol, _)| self.take(symbol)).map(|&(_, meaning)| meaning)
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.error(self.next, symbol)) }
    }

    fn error(&self, token: usize, expected: impl Into<String>) -> SelectorError {
        SelectorError::new(self.text, self.tokens[token].0, expected)
    }
}
