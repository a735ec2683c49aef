//! No template and no conversation overflows the stack of a test thread, which has 2 MiB.

use framefeed::{Chat, Error, Limits, Result};
use serde_json::{Value, json};

use super::{assert_rejected, create_user_chat, load_processor};

fn render_chat(chat: &Chat) -> Result<String> {
    let processor = load_processor();
    Ok(processor.tokenizer()?.render(chat, processor.limits())?.to_string())
}

fn render_template(template: &str) -> Result<String> {
    let mut chat = create_user_chat(json!("Hi"));
    chat.template = Some(template.into());
    render_chat(&chat)
}

#[test]
fn long_operator_chain_renders_or_is_rejected() {
    for (prefix, suffix) in [
        ("", "+1"),
        ("", "|abs"),
        ("-", ""),
        ("not ", ""),
        ("", " and 1"),
        ("1 if 0 else ", ""),
        ("", "**1"),
    ] {
        let create_template =
            |count| format!("{{{{ {}x{} }}}}", prefix.repeat(count), suffix.repeat(count));
        let longest = render_template(&format!("{{% set x = 1 %}}{}", create_template(256)));
        assert!(["1", "257", "True"].contains(&&*longest.unwrap()), "{prefix}{suffix}");
        let template = create_template(100_000);
        assert_rejected(render_template(&template), "operators");
        assert_rejected(render_template(template.trim_end_matches('}')), "chat template");
    }
    assert_rejected(
        render_template(&format!("{{% set {} %}}", "(".repeat(100_000))),
        "chat template",
    );
    let create_branches =
        |count| format!("{{% if 0 %}}{}{{% else %}}a{{% endif %}}", "{% elif 0 %}".repeat(count));
    assert_eq!(render_template(&create_branches(128).repeat(3)).unwrap(), "aaa");
    assert_rejected(render_template(&create_branches(100_000)), "elif");
    assert_rejected(render_template(&"{% if 1 %}".repeat(100_000)), "recursion");
}

#[test]
fn deeply_nested_value_is_rejected() {
    let wrapped = format!("{}x{}", "[".repeat(20), "]".repeat(20));
    let grow_in_loop = |expression: &str| {
        format!(
            "{{% set ns = namespace(x=[1]) %}}{{% for _ in range(50000) %}}{{% set ns.x = {expression} %}}{{% endfor %}}{{{{ ns.x }}}}"
        )
    };
    for template in [
        grow_in_loop("[ns.x]"),
        grow_in_loop("(ns.x,)"),
        grow_in_loop("{'a': ns.x}"),
        grow_in_loop("ns.x|batch(1)"),
        format!("{{% set x = 1 %}}{}", format!("{{% set x = {wrapped} %}}").repeat(100)),
        format!("{{% macro f(x) %}}{{{{ f({wrapped}) }}}}{{% endmacro %}}{{{{ f(1) }}}}"),
        format!("{{% for x in [1] recursive %}}{{{{ loop({wrapped}) }}}}{{% endfor %}}"),
        format!("{{% with x = {wrapped} %}}").repeat(20) + &"{% endwith %}".repeat(20),
    ] {
        assert_rejected(render_template(&template), "nested more than");
    }
    for lazy in ["ns.x[0:]", "ns.x|reverse", "ns.x * 1", "ns.x|chain([])"] {
        assert_eq!(render_template(&grow_in_loop(lazy)).unwrap(), "[1]", "{lazy}");
    }
    let deepest = grow_in_loop("[ns.x]").replace("50000", "299") + "{{ ns.x == ns.x[0:] }}";
    assert!(render_template(&deepest).unwrap().ends_with("]]True"));
}

#[test]
fn cycle_and_unbounded_recursion_are_rejected() {
    for statement in [
        "{% set ns.x = ns %}",
        "{% set ns.x = [ns] %}",
        "{% set ns.x | default(ns, true) %}{% endset %}",
        "{% set other = namespace(x=ns) %}",
    ] {
        let template = format!("{{% set ns = namespace() %}}{statement}{{{{ ns }}}}");
        assert_rejected(render_template(&template), "cannot be stored");
    }
    assert_rejected(
        render_template("{% for x in [1] %}{{ loop.changed(loop) }}{% endfor %}"),
        "loop can only",
    );
    for template in [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% include 'chat template' %}",
        "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
    ] {
        assert_rejected(render_template(template), "chat template");
    }
}

#[test]
fn comparison_of_exponentially_large_lists_stops_at_step_limit() {
    let (processor, mut limits) = (load_processor(), Limits::default());
    limits.template_steps = 10_000;
    let grow = "{% set n = namespace(a=[1], b=[1]) %}{% for _ in range(60) %}\
        {% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}";
    for expression in
        ["n.a == n.b", "n.a in [n.b]", "[n.a, n.b]|sort|length", "{n.a: 1, n.b: 2}|length"]
    {
        let mut chat = create_user_chat(json!("Hi"));
        chat.template = Some(format!("{grow}{{{{ {expression} }}}}"));
        assert_rejected(processor.tokenizer().unwrap().render(&chat, &limits), "template_steps");
    }
}

#[test]
fn guards_preserve_bindings_and_whitespace_control() {
    let template = "{% macro f(a, b=[1, 2]) -%}\n {{ a }}{{ b }}{{ caller(3) }}{% endmacro %}\n\
        {% call(c) f((1, 2)) %}\n{{ c }}{% endcall %}\
        {% with (d, e) = [4, 5], g = {'k': 6} +%}\n{{ d }}{{ e }}{{ g }}{% endwith %}\
        {% set h, i = 7, 8 %}{% set j | upper %}j{% endset %}{{ h }}{{ i }}{{ j }}\
        {% for x in[[1], 2] if x != 3 recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}\
        {% for group in [{'k': 9}]|groupby('k') %}{{ group.grouper }}{{ group.list }}{% endfor %}";
    assert_eq!(render_template(template).unwrap(), "(1, 2)[1, 2]3\n45{'k': 6}78J129[{'k': 9}]");
}

#[test]
fn oversized_conversation_is_rejected_before_rendering() {
    let call =
        json!({"function": {"arguments": format!("{{\"a\": [{}0]}}", "0,".repeat(300_000))}});
    for messages in [
        json!(vec![json!({"role": "user", "content": ""}); 100_000]),
        json!([{"role": "assistant", "tool_calls": [call]}]),
    ] {
        let mut chat = Chat::new(messages);
        chat.template = Some("{{ raise_exception('rendered') }}".into());
        assert!(matches!(render_chat(&chat), Err(Error::Limit { name: "template_steps", .. })));
    }
    let nested = (0..200).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    let chat = Chat::new(json!([{"role": "user", "data": nested}]));
    assert_rejected(render_chat(&chat), "nested more than");
}
