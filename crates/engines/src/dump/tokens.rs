//! Splits one statement into tokens, so that nothing in a string or a comment is taken for SQL.

use std::ops::Range;

use memchr::{memchr, memchr2, memmem};

/// The server whose rules apply to a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Postgres,
    /// MySQL, with its version as versioned comments write it, such as 80402.
    MySql(u32),
    /// MariaDB, with its version as versioned comments write it, such as 101119.
    MariaDb(u32),
}

/// One statement of a dump, without its delimiter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Statement {
    pub sql: Vec<u8>,
    /// The line of the dump on which the statement begins.
    pub line: u64,
    pub syntax: Syntax,
    /// Whether a backslash in an ordinary string escapes the next character.
    pub backslash_escapes: bool,
}

impl Statement {
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { statement: self, at: 0, in_versioned_comment: false }
    }

    /// The first tokens. They name the action and the table even of a very large statement.
    pub fn head(&self) -> Vec<Token<'_>> {
        self.tokens().take(12).collect()
    }

    /// The statement with some ranges of bytes replaced. The ranges must not overlap.
    pub fn edited(&self, mut edits: Vec<Edit>) -> Vec<u8> {
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut edited, mut copied) = (Vec::with_capacity(self.sql.len()), 0);
        for (range, replacement) in edits {
            edited.extend_from_slice(&self.sql[copied..range.start.max(copied)]);
            edited.extend_from_slice(replacement.as_bytes());
            copied = range.end.max(copied);
        }
        edited.extend_from_slice(&self.sql[copied..]);
        edited
    }
}

/// A range of a statement's bytes, and the text that replaces it.
pub(super) type Edit = (Range<usize>, String);

/// Removes each token by itself, which keeps the ends of versioned comments between them.
pub(super) fn remove(tokens: &[Token<'_>]) -> Vec<Edit> {
    tokens.iter().map(|token| (token.range(), String::new())).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, an unquoted name or a number.
    Word,
    QuotedName,
    String,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    start: usize,
    backslash_escapes: bool,
    folds_case: bool,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// Whether the token is this keyword or symbol. Quoted text never is.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word.as_bytes())
    }

    /// Whether the token is one of these keywords, which are separated by spaces.
    pub fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }

    /// The token's bytes, without quotes and escapes.
    pub fn value(&self) -> Vec<u8> {
        let [quote @ (b'\'' | b'"' | b'`'), inner @ .., _] = self.text else {
            let is_folded = self.folds_case && self.kind == Kind::Word;
            return if is_folded { self.text.to_ascii_lowercase() } else { self.text.to_vec() };
        };
        let (mut value, mut bytes) = (Vec::with_capacity(inner.len()), inner.iter().copied());
        while let Some(byte) = bytes.next() {
            if byte == *quote {
                value.extend(bytes.next());
            } else if byte == b'\\' && self.backslash_escapes {
                match bytes.next() {
                    Some(b'0') => value.push(0),
                    Some(b'b') => value.push(8),
                    Some(b'n') => value.push(b'\n'),
                    Some(b'r') => value.push(b'\r'),
                    Some(b't') => value.push(b'\t'),
                    Some(b'Z') => value.push(26),
                    Some(wildcard @ (b'%' | b'_')) => value.extend([b'\\', wildcard]),
                    other => value.extend(other),
                }
            } else {
                value.push(byte);
            }
        }
        value
    }

    /// The token's value as a string. Bytes that are not UTF-8 are replaced.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.value()).into_owned()
    }
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 0x80..)
}

/// The length of `text` up to and including the first `quote` that no backslash escapes.
pub(super) fn closing_quote(text: &[u8], quote: u8, backslash_escapes: bool) -> Option<usize> {
    let escape = if backslash_escapes { b'\\' } else { quote };
    let mut at = 0;
    loop {
        at += memchr2(quote, escape, text.get(at..)?)?;
        let is_doubled = text.get(at + 1) == Some(&quote);
        if text[at] == quote && !is_doubled {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The `$tag$` that opens one of PostgreSQL's dollar-quoted strings, if `text` begins with one.
pub(super) fn dollar_tag(text: &[u8]) -> Option<&[u8]> {
    let rest = text.strip_prefix(b"$")?;
    let length = rest.iter().position(|&byte| byte == b'$' || !is_word_byte(byte))?;
    (rest[length] == b'$' && !rest[0].is_ascii_digit()).then(|| &text[..length + 2])
}

/// Whether `text` begins with a comment that runs to the end of its line.
pub(super) fn is_line_comment(text: &[u8], syntax: Syntax) -> bool {
    match (text, syntax) {
        ([b'-', b'-', ..], Syntax::Postgres) => true,
        (_, Syntax::Postgres) => false,
        _ => matches!(text, [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..]),
    }
}

/// The length of the opening of a versioned comment such as `/*!50003`, if this server runs
/// what is in it.
pub(super) fn versioned_comment(text: &[u8], syntax: Syntax) -> Option<usize> {
    let (opening, server) = match (text, syntax) {
        ([b'/', b'*', b'!', ..], Syntax::MySql(server) | Syntax::MariaDb(server)) => (3, server),
        ([b'/', b'*', b'M', b'!', ..], Syntax::MariaDb(server)) => (4, server),
        _ => return None,
    };
    let digits = text[opening..].iter().take(6).take_while(|byte| byte.is_ascii_digit());
    let (length, version) = digits
        .fold((0, 0), |(length, sum), digit| (length + 1, sum * 10 + u32::from(digit - b'0')));
    // MariaDB ignores what is meant for MySQL 5.7 and later, whatever its own version.
    let is_only_for_mysql =
        matches!(syntax, Syntax::MariaDb(_)) && opening == 3 && (50700..100_000).contains(&version);
    (version <= server && !is_only_for_mysql).then_some(opening + length)
}

/// Reads a block comment that is `depth` deep, until it closes or `text` ends. Returns the
/// length that was read. Only PostgreSQL's comments nest.
pub(super) fn block_comment(text: &[u8], depth: &mut u32, syntax: Syntax) -> usize {
    let mut at = 0;
    while *depth > 0 && at < text.len() {
        match text[at..] {
            [b'*', b'/', ..] => (*depth, at) = (*depth - 1, at + 2),
            [b'/', b'*', ..] if syntax == Syntax::Postgres => (*depth, at) = (*depth + 1, at + 2),
            _ => at += 1,
        }
    }
    at
}

/// The tokens of a statement. Comments are left out, except what the server would run of them.
pub(super) struct Tokens<'a> {
    statement: &'a Statement,
    at: usize,
    in_versioned_comment: bool,
}

impl Tokens<'_> {
    fn skip_comments(&mut self) {
        let syntax = self.statement.syntax;
        loop {
            let rest = &self.statement.sql[self.at..];
            self.at += match rest {
                [..=b' ', ..] => 1,
                [b'*', b'/', ..] if self.in_versioned_comment => {
                    self.in_versioned_comment = false;
                    2
                }
                [b'/', b'*', inner @ ..] => match versioned_comment(rest, syntax) {
                    Some(opening) => {
                        self.in_versioned_comment = true;
                        opening
                    }
                    None => 2 + block_comment(inner, &mut 1, syntax),
                },
                _ if is_line_comment(rest, syntax) => memchr(b'\n', rest).unwrap_or(rest.len()),
                _ => return,
            };
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_comments();
        let rest = &self.statement.sql[self.at..];
        let is_postgres = self.statement.syntax == Syntax::Postgres;
        let mut backslash_escapes = self.statement.backslash_escapes;
        let quoted = |opening: usize, escapes| {
            let length = closing_quote(&rest[opening..], rest[opening - 1], escapes);
            length.map_or(rest.len(), |length| opening + length)
        };
        let (kind, length) = match *rest.first()? {
            quote @ (b'`' | b'"') if (quote == b'"') == is_postgres => {
                backslash_escapes = false;
                (Kind::QuotedName, quoted(1, false))
            }
            b'\'' | b'"' => (Kind::String, quoted(1, backslash_escapes)),
            b'E' | b'e' if is_postgres && rest.get(1) == Some(&b'\'') => {
                (Kind::String, quoted(2, true))
            }
            b'$' if is_postgres && let Some(tag) = dollar_tag(rest) => {
                let inner = memmem::find(&rest[tag.len()..], tag);
                (Kind::String, inner.map_or(rest.len(), |inner| inner + 2 * tag.len()))
            }
            byte if is_word_byte(byte) => {
                (Kind::Word, rest.iter().take_while(|&&byte| is_word_byte(byte)).count())
            }
            _ => (Kind::Symbol, 1),
        };
        let (start, text) = (self.at, &rest[..length]);
        self.at += length;
        Some(Token { kind, text, start, backslash_escapes, folds_case: is_postgres })
    }
}

/// Reads tokens from left to right.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [Token<'a>]);

impl<'a> Cursor<'a> {
    /// Consumes these keywords and symbols, which are separated by spaces, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.0.iter();
        let is_next = words.split(' ').all(|word| rest.next().is_some_and(|token| token.is(word)));
        if is_next {
            self.0 = rest.as_slice();
        }
        is_next
    }

    /// Consumes the first of these phrases that comes next, and returns it.
    pub fn eat_any<'p>(&mut self, phrases: &[&'p str]) -> Option<&'p str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn take(&mut self) -> Option<&'a Token<'a>> {
        self.0.split_off_first()
    }

    pub fn name(&mut self) -> Option<String> {
        self.0.first().filter(|token| token.kind != Kind::Symbol)?;
        self.take().map(Token::name)
    }

    /// Reads `name` or `schema.name`.
    pub fn qualified_name(&mut self) -> Option<(Option<String>, String)> {
        let first = self.name()?;
        Some(if self.eat(".") { (Some(first), self.name()?) } else { (None, first) })
    }

    /// Consumes a pair of parentheses if one comes next, and returns what is inside.
    pub fn parenthesized(&mut self) -> Option<&'a [Token<'a>]> {
        let inner = self.0.split_first().filter(|(first, _)| first.is("("))?.1;
        let length = position_outside_parentheses(inner, ")")?;
        self.0 = &inner[length + 1..];
        Some(&inner[..length])
    }
}

/// The position of the first such keyword or symbol that is not in parentheses.
pub(super) fn position_outside_parentheses(tokens: &[Token<'_>], word: &str) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        let is_match = depth == 0 && token.is(word);
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        is_match
    })
}

/// The position at which these keywords, which are separated by spaces, first follow each other.
pub(super) fn position_of(tokens: &[Token<'_>], words: &str) -> Option<usize> {
    (0..tokens.len()).find(|&at| Cursor(&tokens[at..]).eat(words))
}

/// The elements of a list that is separated by commas.
pub(super) fn split_list<'a>(mut tokens: &'a [Token<'a>]) -> Vec<&'a [Token<'a>]> {
    let mut elements = Vec::new();
    while let Some(comma) = position_outside_parentheses(tokens, ",") {
        elements.push(&tokens[..comma]);
        tokens = &tokens[comma + 1..];
    }
    elements.push(tokens);
    elements
}

/// Writes tokens as SQL again, with a space wherever they had spaces or comments between them.
pub(super) fn render(tokens: &[Token<'_>]) -> Vec<u8> {
    let (mut sql, mut end) = (Vec::new(), None);
    for token in tokens {
        if end.is_some_and(|end| end != token.start) {
            sql.push(b' ');
        }
        sql.extend_from_slice(token.text);
        end = Some(token.range().end);
    }
    sql
}

pub(super) fn render_text(tokens: &[Token<'_>]) -> String {
    String::from_utf8_lossy(&render(tokens)).into_owned()
}
