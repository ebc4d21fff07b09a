//! Reads a crate's source into a tree of modules, each with the paths and the words that it uses.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Item, UseTree};

/// Segments from the crate's root, which itself is empty.
pub type ModulePath = Vec<String>;

/// One file. Code that is compiled only for tests is left out.
#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// What each name of a `use` item stands for.
    pub imports: BTreeMap<String, Vec<String>>,
    pub globs: Vec<Vec<String>>,
    /// The names of its own items.
    pub items: Vec<String>,
    /// Every path of several segments, in imports or elsewhere.
    pub paths: Vec<Vec<String>>,
    /// Identifiers and literals. Comments are left out.
    pub tokens: Vec<String>,
}

pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    /// `read` gives the text of a file, if it exists.
    pub fn parse(root: &Path, read: &dyn Fn(&Path) -> Option<String>) -> Self {
        let mut this = Self { modules: BTreeMap::new() };
        this.add(Vec::new(), root, &[root.join("lib.rs"), root.join("main.rs")], read);
        this
    }

    fn add(
        &mut self,
        path: ModulePath,
        folder: &Path,
        files: &[PathBuf],
        read: &dyn Fn(&Path) -> Option<String>,
    ) {
        let found = files.iter().find_map(|file| Some((file, read(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("none of {files:?} exists"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let mut module = Module { file: file.clone(), ..Module::default() };
        for item in parsed.items.iter().filter(|item| !is_for_tests(item)) {
            match item {
                Item::Mod(child) if child.content.is_none() => {
                    let name = child.ident.to_string();
                    let files = [folder.join(format!("{name}.rs")), folder.join(&name).join("mod.rs")];
                    self.add(
                        [&path[..], std::slice::from_ref(&name)].concat(),
                        &folder.join(name),
                        &files,
                        read,
                    );
                }
                Item::Use(import) => module.import(Vec::new(), &import.tree),
                _ => module.items.extend(name_of(item)),
            }
            module.scan(item.to_token_stream());
        }
        self.modules.insert(path, module);
    }

    /// The module that defines what `path` names in the module `from`. It is `None` for another crate's item.
    pub fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let mut at = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => at.clear(),
                "self" => {}
                "super" => drop(at.pop()?),
                _ if self.modules.contains_key(&child) => at = child,
                _ => {
                    let module = &self.modules[&at];
                    let rest = &path[index + 1..];
                    if let Some(target) = module.imports.get(segment).filter(|target| target[0] != *segment) {
                        return self.resolve(&at, &[target, rest].concat());
                    }
                    if index == 0 || module.items.contains(segment) {
                        return (index > 0).then_some(at);
                    }
                    let through = |glob: &Vec<String>| {
                        let origin = self
                            .resolve(&at, glob)
                            .filter(|origin| origin.starts_with(&at) && *origin != at)?;
                        self.resolve(&origin, &[&["self".to_owned()], &path[index..]].concat())
                    };
                    return module.globs.iter().find_map(through);
                }
            }
        }
        Some(at)
    }
}

impl Module {
    fn import(&mut self, mut prefix: Vec<String>, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.import(prefix, &path.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(prefix.clone(), it));
            }
            UseTree::Glob(_) => {
                self.paths.push(prefix.clone());
                return self.globs.push(prefix);
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        if name != "self" {
            prefix.push(name.to_string());
        }
        self.paths.push(prefix.clone());
        self.imports.insert(alias.unwrap_or_else(|| prefix[prefix.len() - 1].clone()), prefix);
    }

    /// Goes by tokens, so that it also sees into the arguments of macros.
    fn scan(&mut self, stream: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in stream {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues = colons == 2 && matches!(token, TokenTree::Ident(_));
            if !continues {
                // A group after a path is the list of a `use`, whose members were imported one by one.
                let ended = std::mem::take(&mut path);
                self.paths.extend((ended.len() > 1 && colons != 2).then_some(ended));
            }
            colons = 0;
            match token {
                TokenTree::Ident(ident) => {
                    path.push(ident.to_string());
                    self.tokens.push(ident.to_string());
                }
                TokenTree::Literal(literal) => self.tokens.push(literal.to_string()),
                TokenTree::Group(group) => {
                    let is_comment = group.delimiter() == Delimiter::Bracket
                        && group.stream().into_iter().next().is_some_and(|first| first.to_string() == "doc");
                    if !is_comment {
                        self.scan(group.stream());
                    }
                }
                TokenTree::Punct(_) => {}
            }
        }
        self.paths.extend((path.len() > 1).then_some(path));
    }
}

fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        _ => return None,
    };
    Some(ident.to_string())
}

fn is_for_tests(item: &Item) -> bool {
    let attributes: &[Attribute] = match item {
        Item::Mod(it) => &it.attrs,
        Item::Use(it) => &it.attrs,
        Item::Fn(it) => &it.attrs,
        Item::Impl(it) => &it.attrs,
        _ => &[],
    };
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    (conditions.map(|it| it.meta.to_token_stream().to_string().replace(' ', "")))
        .any(|it| ["cfg(test)", "cfg(fuzzing)", "cfg(any(test,fuzzing))"].contains(&it.as_str()))
}
