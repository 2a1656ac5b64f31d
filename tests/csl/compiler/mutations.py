"""Damages CSL source a token or two at a time, mostly so that it still parses."""

import re

_TOKEN = re.compile(r'//.*|"[^"\n]*"|@?[A-Za-z_]\w*|\d[\w.]*|<<=?|>>=?|[-=]>|[-+*/%&|^<>=!]=|\.\*|\S')
_KEYWORDS = re.compile(r"const|var|param|fn|task|if|else|for|while|switch|return|comptime|inline|layout|struct|enum")
_OPERATORS = ("+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "==", "<", ">=", "and", "or")
_NUMBERS = ("0", "1", "2", "3", "7", "8", "24", "31", "(-1)", "255", "32767", "65535", "100000", "(1 << 70)")
_TYPES = ("u1", "i8", "u16", "i32", "u64", "u99", "f16", "f32", "bool", "void", "type", "anytype", "color", "[0]u8")
_ODD_VALUES = (
    *("{}", ".{}", ".{ 1, 2 }", ".{ .a = 1 }", '"text"', "true", "1.5", "WEST", "(return)", "[2]i16{ 1, 2 }"),
    *("comptime_int", "comptime_struct", "mem1d_dsd", "anyopaque", "(fn() void)", "@range(u8, 3)", "@random16()"),
    *("@get_color(2)", "@get_input_queue(2)", "@get_dsr(dsr_src0, 1)", '@import_module("<layout>")'),
)


def _is_name(text):
    return text.isidentifier() and not _KEYWORDS.fullmatch(text)


def _replacement(generator, text, others):
    if text.startswith("@"):
        return generator.choice([other for other in others if other.startswith("@")])
    if text in _OPERATORS:
        return generator.choice(_OPERATORS)
    if text in ("const", "var"):
        return generator.choice(("const", "var", "comptime var"))
    if text in ("fn", "for", "while", "if"):
        return generator.choice((f"inline {text}", f"comptime {text}"))
    names = [other for other in others if _is_name(other)]
    if generator.random() < 0.5:
        return generator.choice(_NUMBERS if text[0].isdigit() else _TYPES if text in _TYPES else names)
    wrapped = (f"(&{text})", f"{text}.*", f"{text}[0]", f"{text}()", f"@type_of({text})", f"(comptime {text})")
    return generator.choice(generator.choice((_NUMBERS, _TYPES, _ODD_VALUES, names, wrapped)))


def mutated(generator, source):
    tokens = [token for token in _TOKEN.finditer(source) if not token[0].startswith("//")]
    if len(tokens) < 2:
        return source
    how = generator.random()
    if how < 0.12:
        lines = source.split("\n")
        line = lines.pop(generator.randrange(len(lines)))
        for _ in range(generator.randrange(3)):
            lines.insert(generator.randrange(len(lines) + 1), line)
        return "\n".join(lines)
    if how < 0.16:
        token = generator.choice(tokens)
        return source[: token.start()] + generator.choice(("", generator.choice(tokens)[0])) + source[token.end() :]
    place = generator.choice([i for i, token in enumerate(tokens) if token[0][-1].isalnum() or token[0] in _OPERATORS])
    token, nearby = tokens[place], [other[0] for other in tokens[max(place - 150, 0) : place + 150]]
    return source[: token.start()] + _replacement(generator, token[0], [*nearby, "@as"]) + source[token.end() :]


ODD_DECLARATIONS = """
var n: u16 = 2; var x: f32 = 1.0; var h: f16; var yes = true; var a = @zeros([4]f32); var grid: [2, 2]i16;
var buffer: [8]u16; var p: [*]f32 = &a; var way = EAST; var wire = @get_color(1); var loose: mem1d_dsd;
const S = struct { a: i16, b: [2]u8 }; var s: S; const U = union { a: i16, b: f32 }; const E = enum(u8) { a, b };
const P = packed struct { a: u3, b: bool }; var bits: P; const table = [3]i16{ 1, 2, one };
const c = @get_color(3); const id = @get_local_task_id(12); const iq = @get_input_queue(3);
const oq = @get_output_queue(3); const dest = @get_dsr(dsr_dest, 2); const src = @get_dsr(dsr_src1, 2);
const v = @get_dsd(mem1d_dsd, .{ .base_address = &a, .extent = 4 }); const fifo = @allocate_fifo(buffer);
const v4 = @get_dsd(mem4d_dsd, .{ .tensor_access = |i, j|{2, 2} -> grid[j, i] });
const ring = @get_dsd(circbuf_dsd, .{ .base_address = &a, .extent = 6 });
const sent = @get_dsd(fabout_dsd, .{ .fabric_color = c, .output_queue = oq, .extent = 2 });
const got = @get_dsd(fabin_dsd, .{ .input_queue = iq, .extent = 2 });
task t() void {} task takes(word: u32) void {}
fn f(k: f32) f32 { return k; } fn g(k: anytype) void {} fn plain() void {}
"""
_ODD_NAMES = re.findall(r"(?:var|const|task|fn) (\w+)", ODD_DECLARATIONS)
_ODD_ARGUMENTS = (
    *_ODD_NAMES,
    *_ODD_NAMES,
    *_ODD_VALUES,
    *_TYPES,
    *_NUMBERS,
    "one",
    "&x",
    "&a",
    "&f",
    "E.b",
    "U{ .b = x }",
)
_OPERAND = re.compile(r'(?<![\w.@|:])(?:"[^"]*"|&?\w+)|\.\{[^{}]*\}')
# A sound call of each builtin, and a sound use of each operation.
_BUILTINS = """
as(f32,n) bitcast(i16,n) ptrcast(*u32,&x) type_of(s) is_same_type(u8,S) is_comptime() is_arch("wse2") fp16()
comptime_assert(true,"m") assert(yes) comptime_print(table,S) zeros([2]S) constants([9]u16,n) dimensions([2]u8)
element_count([2]u8) element_type([2]u8) rank([2]u8) range(u16,0,n,1) range_step(@range(u16,n)) field(s,"a")
has_field(S,"a") concat_structs(.{.a=n},.{.b=x}) get_int(c) strcat("a","b") strlen("a") get_array("a")
get_string_from_byte(65) import_module("<time>",.{}) random16() set_active_prng(n) get_config(0x7e00)
set_config(0x7e00,n) get_color(n) get_filter_id(c) get_rectangle() export_name("x",f32,true) export_symbol(plain,"main")
export(&x,.{.name="y"}) rpc(c) get_symbol_id(main) get_symbol_value(f32,n) get_tensor_ptr(n) has_exported_tensors()
set_tile_code(0,0,"pe.csl",.{.one=1}) set_rectangle(1,1) set_color_config(0,0,c,.{.routes=.{.rx=WEST,.tx=.{RAMP}}})
set_local_color_config(c,.{.routes=0x210,.switches=.{.pos1=.{.tx=EAST},.ring_mode=true,.current_switch_pos=1}})
set_local_color_config(c,.{.routes=.{},.teardown=true,.filter=.{.kind=.{.counter=true},.limit1=3,.count_data=true}})
get_local_task_id(n) get_control_task_id(n) get_data_task_id(iq) get_input_queue(1) get_output_queue(1) get_ut_id(n)
bind_local_task(t,id) bind_data_task(takes,@get_data_task_id(iq)) bind_control_task(takes,@get_control_task_id(40))
bind_task(t,c) activate(id) block(id) unblock(t) initialize_queue(iq,.{.color=c,.ctrl_table_id=1}) queue_flush(oq)
set_empty_queue_handler(plain,oq) set_teardown_handler(plain,c) set_control_task_table(.{.stride=2})
bind_rotating_tasks(takes,t,@get_data_task_id(iq),.{.limit=3,.init=1})
get_dsd(mem1d_dsd,.{.base_address=p,.extent=n,.stride=1,.offset=one,.wavelet_index_offset=true})
get_dsd(mem4d_dsd,.{.tensor_access=|i,j|{2,one}->grid[i,j*1]}) get_dsd(mem1d_dsd,.{.tensor_access=|i|{n}->a[i+n]})
get_dsd(circbuf_dsd,.{.base_address=&a,.extent=n,.wraparound=2})
get_dsd(fabout_dsd,.{.fabric_color=wire,.output_queue=oq,.extent=n,.control=true,.simd_mode=.{.simd_32=true}})
set_dsd_base_addr(v,a) increment_dsd_offset(v,n,f32) set_dsd_length(v,n) set_dsd_stride(v,2)
allocate_fifo(buffer,.{.activate_pop=id,.dest=dest,.src=src,.xdsr=@get_xdsr(1)}) set_fifo_read_length(fifo,n)
get_dsr(dsr_src0,1) get_sr(1) load_to_dsr(dest,v,.{.save_address=true}) load_to_dsr_xdsr(src,@get_xdsr(1),ring)
load_to_dsr_xdsr_sr(src,@get_xdsr(1),.{@get_sr(1)},v4) set_dsr_base_addr(src,&a) map(f,v,v) map(f,v,&x)
fmacs(v,v,v,x) fadds(&x,x,v) faddhs(v,h,v) mov16(fifo,v4) add16(v4,v4,n,.{.index=n}) fscales(&x,x,2) fmovs(dest,src)
mov32(sent,v,.{.async=true,.activate=id,.on_control=.{.terminate=true}}) fmovs(v,got,.{.async=true,.unblock=id})
dfilt(got,.{.async=true})
"""
_OPERATIONS = """
(n+n) (x*x) (n<<n) (n==n) (-x) (~n) (&s) p[n] grid[n,1] table[one] s.b[n] bits.a f(x) g(s) S{.a=1,.b=.{1,2}} [2]u16{n,n}
P{.a=1,.b=yes} (if(yes)(n)else(n)) (switch(n){1=>x,else=>x}) (for(a)|k|g(k)) (struct{k:u8=1}) (enum(u8){k=1}) ([2]*S)
"""
_CALLS = [
    *(f"@{call}" for call in _BUILTINS.split()),
    *_OPERATIONS.split() * 2,
    *("l: { break :l s; }", "{ var k = s; k = s; }", "{ comptime var k = table; k[1] = 1; }") * 3,
    *("{ var k: S; const q = &k; q.* = s; }", "{ var k: u16 = n; g(k); g(&k); }", "while (yes) { n += 1; break; }") * 3,
]


def odd_call(generator):
    """A builtin or an operation, with an operand or two of any kind at all."""
    text = generator.choice(_CALLS)
    for _ in range(generator.choice((0, 1, 1, 1, 1, 2))):
        operands = [each for each in _OPERAND.finditer(text) if _is_name(each[0]) or not each[0].isidentifier()]
        if operands:
            chosen = generator.choice(operands)
            text = text[: chosen.start()] + generator.choice(_ODD_ARGUMENTS) + text[chosen.end() :]
    return text
