//! What the generator sends, in the notation of [`crate::template`].

/// How often to send it, and what.
pub type Rule = (usize, &'static str);

/// The rules for one type of value.
pub struct Theme {
    /// The kinds of key that they work on.
    pub families: &'static [&'static str],
    pub rules: &'static [Rule],
}

pub const THEMES: &[Theme] =
    &[STRINGS, BITS, HASHES, LISTS, SETS, SORTED_SETS, SORTING, STREAMS, SKETCHES, PLACES];

/// These go with every theme.
#[rustfmt::skip]
pub const COMMON: &[Rule] = &[
    (2, "(DEL|UNLINK) key [key]"),
    (3, "(EXISTS|TOUCH) key..."),
    (2, "TYPE key"),
    (1, "(SET key text|HSET key element text|RPUSH key element|SADD key element|ZADD key 1 element)"),
    (3, "(RENAME|RENAMENX) key twin"),
    (3, "COPY key twin {[DB db] [REPLACE]}"),
    (1, "MOVE key db"),
    (1, "RANDOMKEY"),
    (1, "KEYS pattern"),
    (2, "SCAN 0 {[MATCH pattern] [COUNT count] [TYPE (STRING|HASH|LIST|SET|ZSET|STREAM)]}"),
    (1, "DBSIZE"),
    // The ordered database is not among them, since it cannot be swapped with any other.
    (1, "(SWAPDB (0|1|2) (1|2|2|16)|(PUBLISH|SPUBLISH) text value)"),
    (2, "EXPIRE key (seconds|seconds|seconds|negative) [NX|XX|GT|LT|XX GT|LT XX]"),
    (2, "PEXPIRE key (millis|millis|millis|negative) [NX|XX|GT|LT|XX GT|LT XX]"),
    (2, "EXPIREAT key (unix-seconds|unix-seconds|unix-seconds|past) [NX|XX|GT|LT]"),
    (2, "PEXPIREAT key (unix-millis|unix-millis|unix-millis|past) [NX|XX|GT|LT]"),
    (1, "PERSIST key"),
    (5, "(TTL|PTTL|EXPIRETIME|PEXPIRETIME) key"),
    (2, "MULTI"),
    (8, "(EXEC|EXEC|EXEC|EXEC|EXEC|EXEC|DISCARD)"),
    (3, "WATCH key [key]"),
    (2, "SELECT (home|home|home|db)"),
    (1, "(UNWATCH|PING [value]|ECHO value|NOSUCH [text]...)"),
    (1, "(PING|PING|PING|PING|RESET|(FLUSHDB|FLUSHALL) [SYNC|ASYNC])"),
];

#[rustfmt::skip]
const STRINGS: Theme = Theme { families: &["string", "counter", "real"], rules: &[
    (8, "GET (string|key)"),
    (6, "SET string value"),
    (8, "SET string value {[NX|XX] [GET] [EX seconds|PX millis|EXAT unix-seconds|PXAT unix-millis|KEEPTTL]}"),
    (1, "SET string value XX [GET] (EXAT|PXAT) past"),
    (2, "(SETNX|GETSET) string value"),
    (2, "(SETEX string seconds|PSETEX string millis) value"),
    (1, "GETDEL string"),
    (3, "(SET string (0|1) [IFEQ (0|1)] [GET]|DELIFEQ string (0|1))"),
    (3, "MSETEX (1 string value|2 string text string text) {[NX|XX] [EX seconds|PXAT unix-millis|KEEPTTL]}"),
    (4, "GETEX string [EX seconds|PX millis|EXAT unix-seconds|PXAT unix-millis|PXAT past|PERSIST]"),
    (3, "MGET key..."),
    (3, "(MSET|MSETNX) (string value)..."),
    (3, "STRLEN key"),
    (6, "APPEND (string value|string value|counter small)"),
    (8, "(GETRANGE|SUBSTR) (string|key) position position"),
    (6, "SETRANGE string offset value"),
    (3, "SET counter integer [KEEPTTL]"),
    (4, "(INCR|DECR) counter"),
    (5, "(INCRBY|DECRBY) counter integer"),
    (2, "SET real float"),
    (7, "INCRBYFLOAT (real|real|real|counter) float"),
    (2, "MSET string text string text"),
    (5, "LCS string string {[LEN|IDX|IDX] [MINMATCHLEN small] [WITHMATCHLEN]}"),
]};

#[rustfmt::skip]
const BITS: Theme = Theme { families: &["bitmap"], rules: &[
    (6, "SET bitmap value"),
    (2, "(APPEND bitmap|SETRANGE bitmap offset) value"),
    (2, "GET bitmap"),
    (14, "SETBIT bitmap bit (0|1|1)"),
    (8, "GETBIT bitmap bit"),
    (2, "BITCOUNT bitmap [position]"),
    (10, "BITCOUNT bitmap (position position [BYTE|BIT]|bit bit BIT)"),
    (6, "BITPOS bitmap (0|1) [position]"),
    (10, "BITPOS bitmap (0|1) (position position [BYTE|BIT]|bit bit BIT)"),
    (8, "BITOP ((AND|OR|XOR) bitmap bitmap...|NOT bitmap bitmap)"),
    (20, "BITFIELD bitmap ([OVERFLOW (WRAP|SAT|FAIL)] (GET bitfield (bit|slot)|(SET|INCRBY) bitfield (bit|slot) integer))..."),
    (4, "BITFIELD_RO bitmap (GET bitfield (bit|slot))... [OVERFLOW SAT|SET bitfield 0 1]"),
]};

#[rustfmt::skip]
const HASHES: Theme = Theme { families: &["hash"], rules: &[
    (12, "(HSET|HSET|HMSET) hash (element (element|element|element|text|value))..."),
    (6, "HSET hash (element element)...!"),
    (4, "HSETNX hash element element"),
    (6, "HDEL hash element..."),
    (4, "HDEL hash element...!"),
    (14, "(HGET|HEXISTS|HSTRLEN) hash element"),
    (4, "HMGET hash element..."),
    (8, "(HLEN|HKEYS|HVALS|HGETALL) hash"),
    (3, "HSET hash ('integer' integer|'float' float)"),
    (6, "HINCRBY hash ('integer'|'integer'|'integer'|element) integer"),
    (6, "HINCRBYFLOAT hash ('float'|'float'|'float'|element) float"),
    (6, "HRANDFIELD hash [signed|signed WITHVALUES|signed|signed WITHVALUES]"),
    (4, "HSCAN hash 0 {[MATCH pattern] [COUNT count] [NOVALUES]}"),
    (8, "(HEXPIRE hash (seconds|seconds|0)|HPEXPIRE hash millis|HEXPIREAT hash (unix-seconds|past)|HPEXPIREAT hash unix-millis) [NX|XX|GT|LT] FIELDS #element"),
    (8, "(HTTL|HPTTL|HEXPIRETIME|HPEXPIRETIME|HPERSIST|HGETDEL) hash FIELDS #element"),
    (4, "HGETEX hash [EX seconds|PXAT unix-millis|PXAT past|PERSIST] FIELDS #element"),
    (6, "HSETEX hash {[NX|XX] [FNX|FXX] [PX millis|EXAT unix-seconds|EXAT past|KEEPTTL]} FIELDS (1 element value|2 element text element text)"),
]};

#[rustfmt::skip]
const LISTS: Theme = Theme { families: &["list"], rules: &[
    (14, "(LPUSH|RPUSH|LPUSHX|RPUSHX) list element..."),
    (6, "(LPUSH|RPUSH) list element...!"),
    (10, "(LPOP|RPOP) list [count]"),
    (4, "LMPOP #list (LEFT|RIGHT) [COUNT count]"),
    (2, "LLEN list"),
    (6, "LINDEX list index"),
    (8, "LRANGE list index index"),
    (6, "LSET list index (element|element|element|value)"),
    (6, "LINSERT list (BEFORE|AFTER) element element"),
    (6, "LREM list (small|integer) element"),
    (4, "LTRIM list (index index|small -2)"),
    (8, "LPOS list element {[RANK small|RANK integer] [COUNT count] [MAXLEN count]}"),
    (6, "LMOVE list list (LEFT|RIGHT) (LEFT|RIGHT)"),
    (2, "RPOPLPUSH list list"),
    (4, "((BLPOP|BRPOP) list... wait|BLMPOP wait #list (LEFT|RIGHT) [COUNT count])"),
    (3, "(BLMOVE list list (LEFT|RIGHT) (LEFT|RIGHT)|BRPOPLPUSH list list) wait"),
]};

#[rustfmt::skip]
const SETS: Theme = Theme { families: &["set"], rules: &[
    (12, "SADD set element..."),
    (8, "SADD set (element...!|element...!|number...!)"),
    (6, "SREM set element..."),
    (3, "SREM set element...!"),
    (6, "(SCARD|SMEMBERS) set"),
    (8, "(SISMEMBER set element|SMISMEMBER set element...)"),
    (6, "SMOVE set set element"),
    (6, "SPOP set [count]"),
    (6, "SRANDMEMBER set [signed]"),
    (10, "(SINTER|SUNION|SDIFF) set..."),
    (8, "(SINTERSTORE|SUNIONSTORE|SDIFFSTORE) set set..."),
    (4, "SINTERCARD #set [LIMIT count]"),
    (4, "SSCAN set 0 {[MATCH pattern] [COUNT count]}"),
]};

#[rustfmt::skip]
const SORTED_SETS: Theme = Theme { families: &["zset"], rules: &[
    (12, "ZADD zset {[NX|XX|GT|LT|XX GT|XX LT] [CH]} (score element)..."),
    (8, "ZADD zset [GT|LT|NX] (number element)...!"),
    (4, "ZADD zset {[NX|XX|GT|LT] [CH] INCR} score element"),
    (4, "ZINCRBY zset score element"),
    (4, "ZREM zset (element...|element...|element...!)"),
    (4, "(ZCARD zset|ZSCORE zset element|ZMSCORE zset element...)"),
    (4, "(ZRANK|ZREVRANK) zset element [WITHSCORE]"),
    (3, "ZCOUNT zset min max"),
    (4, "(ZRANGE zset index index [REV]|ZREVRANGE zset index index) [WITHSCORES]"),
    (4, "ZRANGE zset (min max|max min REV) {BYSCORE [LIMIT count (count|-1)] [WITHSCORES]}"),
    (4, "(ZRANGEBYSCORE zset min max|ZREVRANGEBYSCORE zset max min) {[LIMIT count (count|-1)] [WITHSCORES]}"),
    (3, "ZRANGESTORE zset zset (index index [REV]|(min max|max min REV) BYSCORE [LIMIT count count])"),
    (3, "(ZREMRANGEBYRANK zset index index|ZREMRANGEBYSCORE zset min max)"),
    (4, "(ZPOPMIN|ZPOPMAX) zset [count]"),
    (2, "ZMPOP #zset (MIN|MAX) [COUNT count]"),
    (3, "((BZPOPMIN|BZPOPMAX) zset... wait|BZMPOP wait #zset (MIN|MAX) [COUNT count])"),
    (3, "ZRANDMEMBER zset [signed|signed WITHSCORES|signed|signed WITHSCORES]"),
    (2, "ZSCAN zset 0 {[MATCH pattern] [COUNT count] [NOSCORES]}"),
    (2, "SADD set (element...|element...!)"),
    (3, "(ZUNION|ZINTER) #zset {[AGGREGATE (SUM|MIN|MAX)] [WITHSCORES]}"),
    (4, "(ZUNION|ZINTER) 2 (zset|set) zset WEIGHTS score score [AGGREGATE (SUM|MIN|MAX)] WITHSCORES"),
    (3, "(ZUNIONSTORE|ZINTERSTORE) zset (#zset|2 zset (zset|set) WEIGHTS small score) [AGGREGATE (SUM|MIN|MAX)]"),
    (4, "(ZDIFF (#zset|2 set zset|2 zset set) [WITHSCORES]|ZDIFFSTORE zset #zset)"),
    (2, "ZINTERCARD (#zset|2 set zset) [LIMIT count]"),
    (4, "ZADD lex ((0 element)...|(0 element)...!)"),
    (1, "(ZREM lex element...!|ZREM lex element...!|SET lex text)"),
    (2, "ZLEXCOUNT lex from to"),
    (3, "(ZRANGEBYLEX lex from to|ZREVRANGEBYLEX lex to from) [LIMIT count (count|-1)]"),
    (3, "(ZRANGE|ZRANGE|ZRANGESTORE lex) lex (from to|to from REV) BYLEX [LIMIT count (count|-1)]"),
    (1, "ZREMRANGEBYLEX lex from to"),
]};

#[rustfmt::skip]
const SORTING: Theme = Theme { families: &["numbers"], rules: &[
    (10, "RPUSH numbers (number...|number...|number...!|score)"),
    (6, "(SADD set number...!|ZADD zset (small number)...!|RPUSH list element...!)"),
    (2, "DEL (numbers|set|zset|list)"),
    (10, "MSET (weight (number|number|number|number|score))..."),
    (6, "HSET record 'weight' number ['name' text]"),
    (30, "(SORT|SORT_RO) (numbers|numbers|set|zset) {[ASC|DESC] [LIMIT (count|index) (count|-1)] \
          [BY ('weight:*'|'record:*->weight'|'nosort')] [GET ('#'|'weight:*'|'record:*->name'|'record:*->'|'plain')]...}"),
    (8, "SORT (numbers|set|zset) {[DESC] [LIMIT count count] [BY ('weight:*'|'nosort')] [GET ('#'|'weight:*')] (STORE list)}"),
    (8, "(SORT|SORT_RO) (list|numbers|set|zset) {ALPHA [DESC] [LIMIT count count]}"),
    // Redis puts elements of equal weight in any order, so only the weights are fetched.
    (4, "SORT (numbers|set) GET 'weight:*' ALPHA [DESC] BY 'weight:*'"),
]};

/// No id comes from the clock, and no read blocks. `crate::streams` has those.
#[rustfmt::skip]
const STREAMS: Theme = Theme { families: &["stream"], rules: &[
    (40, "XADD stream new-id (element (element|element|element|text|value))..."),
    (8, "XADD stream {[NOMKSTREAM] [MAXLEN [=] number|MINID [=] id|(MAXLEN ~ number|MINID ~ id) [LIMIT count]]} new-id text text"),
    (3, "XTRIM stream (MAXLEN [=|~] (number|count)|MINID [=|~] id|(MAXLEN ~ number|MINID ~ id) LIMIT count)"),
    (6, "XDEL stream id..."),
    (2, "XSETID stream (id|new-id) {[ENTRIESADDED number] [MAXDELETEDID id]}"),
    (2, "XLEN stream"),
    (6, "(XRANGE stream start end|XREVRANGE stream end start) [COUNT count]"),
    (5, "XREAD [COUNT count] STREAMS (stream (id|id|0|$|+)|stream stream (id|0|$) (id|0|$))"),
    (14, "XGROUP CREATE stream group (id|0|0|$) {[MKSTREAM] [ENTRIESREAD small]}"),
    (3, "XGROUP SETID stream group (id|0|$|-) [ENTRIESREAD (small|number)]"),
    (4, "XGROUP (DESTROY stream group|(CREATECONSUMER|DELCONSUMER|DELCONSUMER) stream group consumer)"),
    (16, "XREADGROUP GROUP group consumer {[COUNT count] [COUNT count] [NOACK|COUNT 2|COUNT 1]} STREAMS stream (>|>|>|0|id)"),
    (4, "XREADGROUP {[COUNT count] (GROUP group consumer)} STREAMS stream stream (>|>|0|id) (>|>|0|id)"),
    (6, "XACK stream group id..."),
    (8, "XPENDING stream group [[IDLE idle] start end (count|100) [consumer]]"),
    (10, "XCLAIM stream group consumer idle id... {[IDLE (0|9000000)|TIME (past|unix-millis)] [RETRYCOUNT small] [FORCE] [JUSTID] [LASTID id]}"),
    (5, "XAUTOCLAIM stream group consumer idle start {[COUNT count] [JUSTID]}"),
    (10, "XINFO (STREAM stream [FULL [COUNT count]]|GROUPS stream|GROUPS stream|CONSUMERS stream group)"),
]};

#[rustfmt::skip]
const SKETCHES: Theme = Theme { families: &["sketch"], rules: &[
    (30, "PFADD sketch [element...|text...|value]"),
    (30, "PFADD sketch visitor...!"),
    (30, "PFCOUNT (sketch|sketch...)"),
    (10, "PFMERGE sketch [sketch...|sketch...|sketch...]"),
    (20, "GET sketch"),
]};

#[rustfmt::skip]
const PLACES: Theme = Theme { families: &["places"], rules: &[
    (20, "GEOADD places [NX|XX|CH] ((longitude latitude element)...|(longitude latitude element)...!)"),
    (8, "((GEOPOS|GEOHASH) places element...|GEODIST places element element [M|KM|FT|MI])"),
    (20, "GEOSEARCH places (FROMMEMBER element|FROMLONLAT longitude latitude) (BYRADIUS length|BYBOX length length) (KM|MI) \
          {[ASC|DESC] [COUNT 3] [WITHCOORD] [WITHDIST] [WITHHASH]}"),
    (4, "GEOSEARCH places BYPOLYGON 3 -1 -1 1 -0.5 0.2 (1|70) [WITHDIST]"),
    (2, "GEOSEARCHSTORE places places FROMLONLAT longitude latitude BYRADIUS length KM [COUNT 20]"),
    (8, "((GEORADIUS|GEORADIUS_RO) places longitude latitude|(GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO) places element) length KM [WITHDIST]"),
    (2, "(GEORADIUS places longitude latitude|GEORADIUSBYMEMBER places element) length KM STORE places"),
]};
