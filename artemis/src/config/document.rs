//! `broker.xml` as one tree, with its includes in place and its `${name:default}` resolved.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use quick_xml::events::Event;
use roxmltree::Node;

const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
const MAX_DEPTH: usize = 32;

pub struct Element {
    pub name: String,
    /// Its file and line.
    pub place: String,
    pub attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn child(&self, name: &str) -> Option<&Element> {
        self.all(name).next()
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.child(name).map(|child| child.text.as_str())
    }

    /// The entries of every list of this name, since each include may bring one.
    pub fn entries<'a>(&'a self, list: &str) -> impl Iterator<Item = &'a Element> {
        self.all(list).flat_map(|list| &list.children)
    }

    /// As a warning shows it, such as `queue "orders"`.
    pub fn label(&self) -> String {
        let name = self.attribute("name").or(self.attribute("match"));
        name.map_or_else(|| self.name.clone(), |name| format!("{} {name:?}", self.name))
    }
}

/// Returns `<core>`, and adds a warning for each variable that has no value.
pub fn read_core(path: &Path, warnings: &mut Vec<String>) -> Result<Element> {
    let root = Reader { instance: path.with_file_name(".."), warnings }.file(path, 0)?;
    let (name, place) = (root.name.clone(), root.place.clone());
    let core = if name == "core" { Some(root) } else { root.children.into_iter().find(|child| child.name == "core") };
    core.with_context(|| format!("{place}: <{name}> has no <core>, so this is not the broker.xml of Artemis"))
}

struct Reader<'a> {
    /// Artemis keeps `broker.xml` in the folder `etc` of an instance.
    instance: PathBuf,
    warnings: &'a mut Vec<String>,
}

struct File<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, depth: usize) -> Result<Element> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (text, encoding, is_malformed) = declared_encoding(&bytes).unwrap_or(UTF_8).decode(&bytes);
        if is_malformed {
            let line = 1 + text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count();
            bail!("{}, line {line}: the text is not {}; save it as UTF-8", path.display(), encoding.name());
        }
        let document = roxmltree::Document::parse(&text).map_err(|error| {
            // An error at the end of the text has no position.
            let is_at_end =
                matches!(error, roxmltree::Error::UnexpectedEndOfStream | roxmltree::Error::UnclosedRootNode);
            let line = if is_at_end { text.lines().count() } else { error.pos().row as usize };
            anyhow!("{}, line {line}: {error}", path.display())
        })?;
        let file = File { path, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
        self.element(&file, document.root_element(), depth)
    }

    fn element(&mut self, file: &File, node: Node, depth: usize) -> Result<Element> {
        let place = file.place(node);
        ensure!(depth < MAX_DEPTH, "{place}: elements nest over {MAX_DEPTH} deep. Does a file include itself?");
        let attributes = node.attributes().filter(|attribute| attribute.namespace().is_none());
        let attributes =
            attributes.map(|found| (found.name().to_owned(), self.resolve(found.value(), &place))).collect();
        let text: String = node.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
        let text = self.resolve(text.trim(), &place);
        let children = self.children(file, node, depth)?;
        Ok(Element { name: node.tag_name().name().to_owned(), place, attributes, text, children })
    }

    fn children(&mut self, file: &File, parent: Node, depth: usize) -> Result<Vec<Element>> {
        let mut children = Vec::new();
        for node in parent.children().filter(Node::is_element) {
            match node.has_tag_name((XINCLUDE, "include")) {
                true => children.extend(self.include(file, node, depth + 1)?),
                false => children.push(self.element(file, node, depth + 1)?),
            }
        }
        Ok(children)
    }

    fn include(&mut self, file: &File, node: Node, depth: usize) -> Result<Vec<Element>> {
        let place = file.place(node);
        let is_whole = !node.has_attribute("xpointer") && node.attribute("parse") != Some("text");
        ensure!(is_whole, "{place}: only whole XML files can be included. Paste that part in its place");
        let href = self.resolve(node.attribute("href").with_context(|| format!("{place}: href is missing"))?, &place);
        let href = href.strip_prefix("file://").or(href.strip_prefix("file:")).unwrap_or(&href);
        ensure!(!href.contains("://"), "{place}: only files can be included. Save {href} and name that file");
        let path = file.path.with_file_name("").join(href);
        if path.exists() {
            return Ok(vec![self.file(&path, depth)?]);
        }
        let fallback = node.children().find(|child| child.has_tag_name((XINCLUDE, "fallback")));
        let fallback = fallback.with_context(|| format!("{place}: there is no {} to include", path.display()))?;
        self.warnings.push(format!("{place}: there is no {} to include, so its fallback is used", path.display()));
        self.children(file, fallback, depth)
    }

    fn resolve(&mut self, mut text: &str, place: &str) -> String {
        let mut resolved = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((variable, after)) = rest.split_once('}')
        {
            let (name, default) = variable.split_once(':').map_or((variable, None), |(name, or)| (name, Some(or)));
            let value = env::var(name).ok().or_else(|| self.built_in(name)).or(default.map(String::from));
            if value.is_none() {
                self.warnings.push(format!("{place}: ${{{name}}} has no value. Set that variable and import again"));
            }
            resolved.extend([before, &value.unwrap_or_default()]);
            text = after;
        }
        resolved + text
    }

    fn built_in(&self, name: &str) -> Option<String> {
        let folder = match name {
            "artemis.instance" => self.instance.clone(),
            "artemis.instance.etc" => self.instance.parent()?.join("."),
            _ => return None,
        };
        Some(std::path::absolute(folder).ok()?.display().to_string())
    }
}

impl File<'_> {
    fn place(&self, node: Node) -> String {
        let line = 1 + self.line_ends.partition_point(|&end| end < node.range().start);
        format!("{}, line {line}", self.path.file_name().unwrap_or_default().display())
    }
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(bytes).read_event() else { return None };
    // It could be read as ASCII, so a claim to be UTF-16 is wrong.
    Encoding::for_label(declaration.encoding()?.ok()?.as_bytes()).map(Encoding::output_encoding)
}
