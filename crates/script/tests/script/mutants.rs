//! Seeded nonsense. None of it may panic, outgrow its charge, or write a broken reply.
//!
//! `SEALKV_TEST_MUTANTS` sets how many scripts each test runs.

use fastrand::Rng;
use sealkv_budget::Budget;
use sealkv_resp::Protocol;
use sealkv_script::{Limits, Source};

use crate::harness::{Sandbox, on_small_stack};
use crate::recorded;

const LIMITS: Limits = Limits { steps: 100_000, bytes: 200 << 10 };

const TOKENS: &str = "and break do else elseif end false for function if in local nil not or repeat \
    return then true until while + - * / % ^ # == ~= <= < = ( ) { } [ ] ; : , . .. ... [[ ]] --[==[ ' \" \\ \
    \n \0 a t 0 1 -1 1e309 2^31 2^53 -2^63 0/0 0x collectgarbage() coroutine.yield()";

const VALUES: &str = r#"nil true false 0 -0 1 -1 2 3 0.5 31 32 255 256 7999 2^31 2^31-1 -2^31 2^32 2^53 2^63
    -2^63 2^64 1e308 5e-324 1/0 -1/0 0/0 '' 'a' '1' '-1' '0x' '\0' '\255\254' 'a\0b' '\r\n' ('ab'):rep(200) '%' '%%' '%b' '%f[' '%1'
    '(' ')' '()' '(a*)(.-)%2' '[' '[^' '[]' '[a-' '[%' '^' '$' '.-' '%99.99f' '%#.0e' '%-099.99d' '%#g' '%q' '%c' '%5s'
    'c0' 'bc0' 'i0' '!4i3' '>I32d' 'c2147483647' '!0' 'sx' '{"a":[1,{}]}' '"\\ud800\\u' '-' '-.e' '[0x1p9999999999,1e]'
    '\220\255' '\129\192\1' '\129\203\255\255\255\255\255\255\255\255\1' '\219\255\255\255\255' 'reply' 'echo' 'count' 'null'
    '*9\r\n' '%1\r\n_\r\n:1\r\n' '=2\r\nab\r\n' '$-2\r\n' {} {1,2,3} {3,'a',{}} {nil,1,nil,2} {[2^31]=1,[-1]=1,[0.5]=1}
    {[2^63]=1} {ok='\n'} {err='\r\n'} {double=0/0} {map={[{}]=1}} {set=_G} {big_number='\n'} {verbatim_string={format='\r\n',string=''}}
    _G string cjson.null cycle odd yielder thread type pcall error next coroutine.yield collectgarbage function(...)return...end
    function()return(true)end"#;

const PRELUDE: &str = "local cycle = {} cycle[1] = cycle \
    local function yielder(...) collectgarbage() return coroutine.yield(...) end \
    local thread = coroutine.create(yielder) \
    local odd = setmetatable({}, {__index = yielder, __call = yielder, __tostring = type, __lt = next}) ";

#[test]
fn mutated_scripts() {
    let cases = recorded::cases();
    let tokens: Vec<_> = TOKENS.split(' ').collect();
    exercise(move |random| {
        let pick =
            |random: &mut Rng| cases[random.usize(..cases.len())].0.trim_start_matches("RESP3 ");
        let mut words: Vec<_> =
            pick(random).split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..words.len());
            match random.u8(..5) {
                0 => words[at] = "",
                1 => words[at] = words[random.usize(..words.len())],
                2 => words[at] = tokens[random.usize(..tokens.len())],
                3 => drop(words.splice(at..at, [" ", tokens[random.usize(..tokens.len())], " "])),
                _ => words.insert(at, pick(random)),
            }
        }
        words.concat()
    });
}

#[test]
fn odd_arguments() {
    let list = "local names = {} for name, value in pairs(_G) do \
        if type(value) == 'function' then names[#names + 1] = name end \
        if type(value) == 'table' and value ~= _G then for field, value in pairs(value) do \
        if type(value) == 'function' then names[#names + 1] = name .. '.' .. field end end end end \
        return {ok = table.concat(names, ' ')}";
    let names = Sandbox::new().eval(list);
    let names: Vec<String> = names.trim_matches(['+', '|']).split(' ').map(String::from).collect();
    assert!(names.len() > 100, "{names:?}");
    let values: Vec<_> = VALUES.split_ascii_whitespace().collect();
    exercise(move |random| {
        let call = |random: &mut Rng| {
            let arguments = (0..random.usize(..5)).map(|_| values[random.usize(..values.len())]);
            let arguments: String = arguments.map(|value| format!(", {value}")).collect();
            format!("{{pcall({}{arguments})}}", names[random.usize(..names.len())])
        };
        let calls = [(); 8].map(|()| call(random)).join(", ");
        match random.bool() {
            true => format!("{PRELUDE} return {{{calls}}}"),
            false => {
                format!("{PRELUDE} return coroutine.wrap(function() return {{{calls}}} end)()")
            }
        }
    });
}

fn exercise(script: impl Fn(&mut Rng) -> String + Send + 'static) {
    let count = std::env::var("SEALKV_TEST_MUTANTS").map_or(3_000, |count| count.parse().unwrap());
    on_small_stack(move || {
        let mut sandbox = Sandbox { limits: LIMITS, ..Sandbox::new() };
        let mut returned = 0;
        for seed in 0..count {
            let script = script(&mut Rng::with_seed(seed));
            let library = script.strip_prefix("LOAD ");
            let source = Source::new(library.unwrap_or(&script).as_bytes());
            sandbox.out.protocol = [Protocol::Resp2, Protocol::Resp3][seed as usize % 2];
            let _report = ReportOnPanic(&script);
            let run = |sandbox: &mut Sandbox| sandbox.run(source, library.map(|_| "f"));
            let (outcome, usage) = sandbox.watch(&Budget::new(64 << 20), run);
            assert_eq!(usage.uncharged, 0);
            if outcome.is_ok() {
                assert_eq!(after_one_reply(&sandbox.out.bytes), b"");
                returned += 1;
            }
        }
        assert!(returned > count / 50, "only {returned} scripts ran to their end");
    });
}

fn after_one_reply(mut bytes: &[u8]) -> &[u8] {
    let mut awaited = 1;
    while awaited > 0 {
        let (line, rest) =
            bytes.split_at(bytes.iter().position(|byte| b"\r\n".contains(byte)).unwrap());
        bytes = rest.strip_prefix(b"\r\n").unwrap();
        let len = str::from_utf8(&line[1..]).ok().and_then(|len| len.parse::<usize>().ok());
        match (line[0], len) {
            (b'$' | b'=', Some(len)) => bytes = bytes[len..].strip_prefix(b"\r\n").unwrap(),
            (b'*' | b'~', Some(len)) => awaited += len,
            (b'%', Some(len)) => awaited += 2 * len,
            (marker, _) => assert!(b"+-:,(#_$".contains(&marker)),
        }
        awaited -= 1;
    }
    bytes
}

struct ReportOnPanic<'a>(&'a str);

impl Drop for ReportOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the script was: {:?}", self.0);
        }
    }
}
