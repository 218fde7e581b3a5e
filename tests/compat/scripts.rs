//! Scripts and functions, as a client drives them. Lua itself is tested in `crates/script`.

use sealkv_testkit::Value;

use crate::command::Command;
use crate::generator::Generator;
use crate::pair::{Link, Pair};
use crate::rules::THEMES;
use crate::words::Words;

const UNCHECKED: &str =
    "HSCAN SSCAN ZSCAN HRANDFIELD SRANDMEMBER ZRANDMEMBER SPOP SORT SORT_RO XINFO";

const LIBRARY: &str = "#!lua name=lib
redis.register_function('put', function(keys, args) return redis.call('SET', keys[1], args[1]) end)
redis.register_function{function_name = 'get', description = 'reads', flags = {'no-writes'},
    callback = function(keys) return redis.call('GET', keys[1]) end}";

/// The words of `line`, with `text` in place of `$`.
fn with(line: &str, text: impl AsRef<[u8]>) -> Command {
    let word = |word: Vec<u8>| if word == b"$" { text.as_ref().to_vec() } else { word };
    Command(Command::parse(line).0.into_iter().map(word).collect())
}

/// Valkey words its scripts' errors otherwise, so with it only their first words are compared.
#[track_caller]
fn check(link: &mut Link<'_>, command: &Command) -> Value {
    let (ours, theirs) = link.exchange(command);
    if ours.error_word().is_some() {
        assert_eq!(ours.error_word(), theirs.error_word(), "{command}: {ours:?} and {theirs:?}");
    } else {
        assert_eq!(ours, theirs, "{command}");
    }
    ours
}

#[test]
fn scripts_are_run_cached_and_refused() {
    let Some(pair) = Pair::start(2) else { return };
    for protocol in [2, 3] {
        let (mut link, mut other) = (pair.link('a', protocol), pair.link('b', protocol));
        link.run("FLUSHALL; EVAL x -1; EVAL x 2 a; EVAL x y");
        for line in ["EVALSHA x y", "EVALSHA_RO x 0"] {
            check(&mut link, &Command::parse(line));
        }
        let scripts = [
            "return {KEYS[1], ARGV[1], #KEYS, #ARGV, 1.9, true, false, {ok = 'a'}, nil, 2}",
            "return redis.call('SET', KEYS[1], ARGV[1])",
            "return redis.call('GET', KEYS[1])",
            "return redis.call('INCR', KEYS[1])",
            "return redis.pcall('INCR', KEYS[1])",
            "redis.call('HSET', 'h', 'f', 1.5) redis.setresp(3) return redis.call('HGETALL', 'h')",
            "redis.call('SELECT', 2) return redis.call('RPUSH', 'elsewhere', 'x')",
            "return {redis.call('BLPOP', 'none', 0), redis.call('WAIT', 0, 0)}",
            "return redis.call('PUBLISH', 'c', 'm')",
            "return redis.call('NOSUCH')",
            "return redis.call('GET')",
            "return redis.call('MULTI')",
            "return redis.call('EVAL', 'return 1', 0)",
            "return {redis.acl_check_cmd('GET', 'k'), redis.sha1hex('')}",
            "return redis.error_reply('OWN words')",
            "redis.call('SET', 'before', 1) error('after')",
            "return (",
            "#!lua\nreturn redis.call('GET', KEYS[1])",
            "#!lua flags=no-writes\nreturn redis.call('DEL', KEYS[1])",
            "#!lua flags=nosuch\nreturn 1",
        ];
        for script in scripts {
            for line in ["EVAL $ 1 k v", "EVAL_RO $ 1 k v"] {
                check(&mut link, &with(line, script));
            }
            if let Value::Bulk(digest) = check(&mut link, &with("SCRIPT LOAD $", script)) {
                check(&mut other, &with("EVALSHA $ 1 k v", digest.to_ascii_uppercase()));
                check(&mut other, &with("EVALSHA_RO $ 1 k v", &digest));
                other.check(&with("SCRIPT EXISTS $ x", &digest));
                link.run("SCRIPT FLUSH ASYNC");
                other.check(&with("SCRIPT EXISTS $", &digest));
                check(&mut other, &with("EVALSHA $ 0", &digest));
            }
        }
        link.run("SCRIPT FLUSH x; SCRIPT KILL; SCRIPT NOSUCH; COMMAND GETKEYS EVAL x 2 a b c");
        link.run("MULTI; EVAL return␣redis.call('INCR','n') 0; BLPOP none 0; GET n; EXEC");
        link.check_database();
    }
}

#[test]
fn any_command_gives_a_script_what_the_peer_gives() {
    let Some(pair) = Pair::start(2) else { return };
    let mut link = pair.link('a', 3);
    for (seed, theme) in THEMES.iter().enumerate() {
        let words = Words::new(seed as u64, theme.families.to_vec(), [0, 14]);
        let mut generator = Generator::new(words, theme.rules.iter().copied());
        for round in 0..200 {
            let command = generator.next();
            // Lua loses the order or the form by which the peer's random and sorted replies are checked.
            if link.can_check(&command) && !command.is(UNCHECKED) {
                let script =
                    format!("redis.setresp({}) return redis.pcall(unpack(ARGV))", 2 + round % 2);
                let wrapped = Command([with("EVAL $ 0", script).0, command.0.clone()].concat());
                let (ours, theirs) = link.exchange(&wrapped);
                let both_failed = ours.error_word().is_some() && theirs.error_word().is_some();
                // A map comes out of Lua in the order of its table.
                let [ours, theirs] =
                    [ours, theirs].map(|it| if let Value::Map(_) = it { it.sorted() } else { it });
                assert!(
                    both_failed || link.agree(&command, &ours, &theirs),
                    "{command}: {ours:?} and {theirs:?}"
                );
            }
        }
    }
    link.check_database();
}

#[test]
fn libraries_are_loaded_listed_called_and_removed() {
    let Some(pair) = Pair::start(2) else { return };
    for protocol in [2, 3] {
        let (mut link, mut other) = (pair.link('a', protocol), pair.link('b', protocol));
        link.run("FUNCTION FLUSH; FUNCTION LIST; FUNCTION STATS; FUNCTION KILL; FCALL put 0");
        link.run("FUNCTION FLUSH x; FUNCTION FLUSH a b; FUNCTION DELETE lib; FUNCTION LOAD a b");
        let only = "#!lua name=Only\nredis.register_function{function_name = 'one', \
                    callback = function() return 1 end, flags = {'allow-oom', 'no-writes'}}";
        for code in [LIBRARY, LIBRARY, &LIBRARY.replace("=lib", "=twin"), only, "x", "#!lua name=a"]
        {
            check(&mut link, &with("FUNCTION LOAD $", code));
        }
        other.run("FCALL PUT 1 k v; FCALL_RO get 1 k; FCALL_RO put 1 k w; FCALL get 2 k");
        other.run("FCALL get x; FCALL get -1; FUNCTION LIST WITHCODE LIBRARYNAME on*");
        other.run("FUNCTION LIST x; FUNCTION LIST LIBRARYNAME; FLUSHALL; FUNCTION STATS");
        link.check(&with("FUNCTION LOAD REPLACE $", LIBRARY.replace("'put'", "'store'")));
        other.run("FCALL put 1 k v; FCALL store 1 k v; FUNCTION DELETE Only; FCALL one 0");

        // Each takes the other's payload, which in the peer's case is compressed.
        let (ours, theirs) = link.exchange(&Command::parse("FUNCTION DUMP"));
        for (payload, is_ours) in [(&ours, true), (&theirs, false)] {
            for line in
                ["FUNCTION RESTORE $", "FUNCTION RESTORE $ REPLACE", "FUNCTION RESTORE $ FLUSH"]
            {
                link.check(&with(line, payload.bytes()));
            }
            link.run("FUNCTION FLUSH SYNC; FCALL get 1 k");
            link.check(&with("FUNCTION RESTORE $ APPEND", payload.bytes()));
            assert_eq!(other.run("FCALL get 1 k"), Value::bulk("v"), "{is_ours}");
        }
        link.check(&with("FUNCTION RESTORE $", &ours.bytes()[1..]));
        link.run("FUNCTION RESTORE x y; FUNCTION RESTORE x FLUSH z; FUNCTION STATS");
    }
}
