//! Parses templates. Variables are `${name}`, and their values are never parsed again.

use onbook_protocol::Text;

use crate::interner::Interner;

/// A parsed template. Every render of it shares its literal texts.
#[derive(Debug, PartialEq)]
pub struct Template(pub Vec<TemplatePiece>);

#[derive(Debug, PartialEq)]
pub enum TemplatePiece {
    Literal(Text),
    Variable(Variable),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    PluginSections,
    SkillsSection,
    Skills,
    AgentsMd,
    BasePrompt,
    Cwd,
    Os,
    Shell,
    Now,
    Today,
}

const VARIABLES: [(&str, Variable); 10] = [
    ("${plugin_sections}", Variable::PluginSections),
    ("${skills_section}", Variable::SkillsSection),
    ("${skills}", Variable::Skills),
    ("${agents_md}", Variable::AgentsMd),
    ("${base_prompt}", Variable::BasePrompt),
    ("${cwd}", Variable::Cwd),
    ("${os}", Variable::Os),
    ("${shell}", Variable::Shell),
    ("${now}", Variable::Now),
    ("${today}", Variable::Today),
];

impl Template {
    /// Anything that is not a known variable stays as it is.
    pub fn parse(source: &str, interner: &Interner) -> Self {
        let literal =
            |text: &str| (!text.is_empty()).then(|| TemplatePiece::Literal(interner.text(text)));
        let mut pieces = Vec::new();
        let mut done = 0;
        for (at, _) in source.match_indices("${") {
            let found = VARIABLES.iter().find(|(name, _)| source[at..].starts_with(name));
            if let Some((name, variable)) = found {
                pieces.extend(literal(&source[done..at]));
                pieces.push(TemplatePiece::Variable(*variable));
                done = at + name.len();
            }
        }
        pieces.extend(literal(&source[done..]));
        Self(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_variables_are_found_and_all_else_is_literal() {
        let literal = |text: &str| TemplatePiece::Literal(text.into());
        let variable = TemplatePiece::Variable;
        let cases = [
            ("", vec![]),
            ("in ${cwd}.", vec![literal("in "), variable(Variable::Cwd), literal(".")]),
            (
                "${skills}${skills_section}",
                vec![variable(Variable::Skills), variable(Variable::SkillsSection)],
            ),
            ("${${os}}", vec![literal("${"), variable(Variable::Os), literal("}")]),
            ("${unknown} $cwd ${ cwd } ${cwd", vec![literal("${unknown} $cwd ${ cwd } ${cwd")]),
        ];
        for (source, pieces) in cases {
            assert_eq!(Template::parse(source, &Interner::default()), Template(pieces));
        }
    }
}
