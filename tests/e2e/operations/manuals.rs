//! Bash takes the completions, and groff the man pages.

use std::process::Command;

use deuteron_tests::{deuteron, deuteron_path, run};
use tempfile::TempDir;

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(deuteron ofctl dump-f) COMP_CWORD=2; _deuteron deuteron dump-f ofctl; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        run(Command::new("bash").args(["-c", script]).arg(deuteron_path())).succeeds(),
        "dump-flows\n"
    );
    run(deuteron().args(["completions", "csh"])).fails_with(&["csh", "bash", "zsh"]);
}

#[test]
fn every_man_page_renders() {
    let folder = TempDir::new().unwrap();
    run(deuteron().arg("man-pages").arg(folder.path())).succeeds();
    let render = |page: &std::path::Path| {
        let rendered = run(Command::new("groff").args(["-man", "-Tascii", "-P-cbou", "-rLL=200n"]).arg(page));
        assert_eq!(rendered.stderr, "", "{}", page.display());
        rendered.succeeds()
    };
    for page in folder.path().read_dir().unwrap() {
        assert!(render(&page.unwrap().path()).contains("SYNOPSIS"));
    }
    assert!(render(&folder.path().join("deuteron-lab-up.1")).contains("--nodes"));
}
