"""What redaction makes of each kind of text, and what it must leave alone."""

import ast
import json
import re
import shlex
import string
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import replace

import envdoctor
from envdoctor.bugreport.render import bug_report
from envdoctor.fix.render import plan_json, plan_markdown
from envdoctor.model.bug_report import BugReport
from envdoctor.model.comparison import Comparison, Difference, FactKey, Variant
from envdoctor.model.environment import Environment, Gpu, Origin
from envdoctor.model.finding import Fix
from envdoctor.model.nodes import NodeFinding, NodeGroup, NodesReport
from envdoctor.model.plan import Change, Plan, Repair
from envdoctor.model.report import Ignored
from envdoctor.multinode.render import nodes_markdown
from envdoctor.redaction.redactor import redacted
from envdoctor.render.json_report import json_text
from envdoctor.render.markdown import markdown
from envdoctor.rulebook.examples import example_problems
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.loader import load_rules
from tests.support.cli import report, run
from tests.support.private_values import BASE62, FREEZE, KEYS, TRACEBACK, random_text
from tests.support.reports import finding_with, report_with

COMMIT = KEYS["hex40"]
WORDS = ["fsdp", "adam", "torch", "lora", "cuda", "root", "train", "ready", "launch", "peft"]


def redacted_launch(line):
    return redacted(BugReport(report_with(), launch=line)).launch


def become(monkeypatch, user, host, home=None):
    """Makes envdoctor run as this user, on this host."""
    monkeypatch.setenv("HOME", home or f"/home/{user}")
    monkeypatch.setenv("LOGNAME", user)
    monkeypatch.setattr("platform.node", lambda: host)


@pytest.fixture(autouse=True)
def _someone(monkeypatch):
    become(monkeypatch, "akowal", "kestrel-07.lab.brightwater.net", "/nfs/people/akowal")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in /nfs/people/akowal/venv/bin/python", "in ~/venv/bin/python"),
        ("/scratch/akowal/out and akowal/my-model", "/scratch/.../out and <user>/my-model"),
        ("/home/j.doe/x, so j.doe is over quota", "/home/.../x, so <user> is over quota"),
        ("/global/homes/j/jroe/e/python3.11/site-packages/a.py", "/global/homes/.../python3.11/site-packages/a.py"),
        ("/home1/08123/jpoe/plum/cache.", "/home1/.../cache."),
        ("/home/train/lib/torch/a.py", "/home/.../lib/torch/a.py"),
        ("/srv/jroe/transformers/models/llama/a.py:12", "/srv/.../transformers/models/llama/a.py:12"),
        ("/srv/torch/plumcake/run.py", "/srv/torch/.../run.py"),
        ("/usr/local/google/home/jroe/lib:/usr/lib64", "/usr/local/.../lib:/usr/lib64"),
        (r"C:\Users\Ann Lee\venv is gone", r"C:\Users\...\venv is gone"),
        ("/data/my secret plans/a.py or torch/b.py", "/data/.../a.py or torch/b.py"),
        ("file:///nfs/people/akowal/peft", "file://~/peft"),
        ("on kestrel-07 and kestrel-07.lab.brightwater.net", "on <host> and <host>"),
        ("(env) bob7@ws-3:~/src ls; ws-3 is down", "(env) <user>@<host>:~/src ls; <host> is down"),
        ("gpu12:401:401 [0] NCCL INFO Using ib0:10.3.5.147<0>", "<host>:401:401 [0] NCCL INFO Using ib0:<ip><0>"),
        ("  host      : n042\nsrun: error: n043: task 1", "  host      : <host>\nsrun: error: <host>: task 1"),
        ("[headnode]:29500 or fe80::1c2:3ff or 2001:db8::7", "[<host>]:29500 or <ip> or <ip>"),
        ("2.5 brings 12.4.5.8; connect to 11.2.3.4, 11.2.3.5:80", "2.5 brings 12.4.5.8; connect to <ip>, <ip>:80"),
        ("GPU-1a2b3c4d-1111-2222-3333-444455556666", "GPU-<uuid>"),
        ("Serial Number   : 1324821083127", "Serial Number   : <serial>"),
        ("ann@uni.example.edu", "<user>@<host>"),
        (f"git+https://a:b@github.com/pytorch/ao@{COMMIT}", f"git+https://<secret>@github.com/pytorch/ao@{COMMIT}"),
        (f"git+https://github.com/jroe/trl.git@{COMMIT}", f"git+https://github.com/.../trl.git@{COMMIT}"),
        ("https://u:p@ss/w@pypi.brightwater.io/simple?sig=abc", "https://<host>/..."),
        ("with url: /api/x?sig=abc&v=1 (Caused by", "with url: /api/x?... (Caused by"),
        ("--api-key abc --password='a b' HF_TOKEN=xyz", "--api-key <secret> --password='<secret>' HF_TOKEN=<secret>"),
        ("Authorization: Bearer abcdefgh1", "Authorization: Bearer <secret>"),
        (f"cut short at {COMMIT[:11]}... or {KEYS['hf'][:9]}...", "cut short at <secret>... or <secret>..."),
    ],
)  # fmt: skip
def test_private_text_is_replaced_by_a_placeholder(text, expected):
    assert redacted(text) == expected
    assert redacted(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "nvidia-cublas-cu12 12.4.5.8, cudnn 9.1.0.70, nvidia-curand-cu12==10.3.5.147, needs x>=4.8.0.76,<5.0.0.1",
        "libcublas.so.12.4.5.8 in nvidia_cudnn_cu12-9.1.0.70.dist-info, driver 535.104.05, 2.5.0a0+872d972e41.nv24.8",
        "pad_token='</s>' max_new_tokens=20 token=None --tokenizer gpt2 use_auth_token=True token 32000",
        "c10::Error, at::add, ray::Worker at 12:30:45 on 127.0.0.1 or http://localhost:29500",
        "https://github.com/huggingface/peft/issues/1 git@github.com:huggingface/trl.git trl@main memcpy@GLIBC_2.14",
        "Set TMPDIR=/tmp, for the root cause is that the user gave torch a bad token: add one, or pass --token to it",
        "undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
        "_ZNK3c106SymIntltEl, __nvJitLinkAddData_12_1, cublasLtMatmulAlgoGetHeuristic, Qwen2VLForConditionalGeneration",
        f"at commit {COMMIT}, in snapshots/{COMMIT[:7]}, object at 0x7f3a9c2b1d40, thread 0x00007f3a9c2b1d40",
        f"transformers_modules/microsoft/Phi-3-mini-4k-instruct/{COMMIT}/modeling_phi3.py",
        "size mismatch for base_model.model.layers.0.self_attn.q_proj.lora_A.default.weight: torch.Size([8, 4096])",
        "Missing key(s) in state_dict: ['model.embed_tokens.weight', 'ff.net.0.proj.bias'], shapes (4096x11008)",
        "flash_attn-2.7.4.post1+cu12torch2.4cxx11abiFALSE-cp311-cp311-linux_x86_64.whl and self.net and scipy.io",
        "/usr/local/cuda-12.4/targets/x86_64-linux/lib/libcudart.so.12, /usr/lib/wsl/lib, /dev/shm",
        r"/opt/conda/bin/python or C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.1\bin",
        "../aten/src/ATen/native/cuda/Indexing.cu:1289 and/or 3.2 it/s, attn_implementation='flash_attention_9'",
        "WorkNCCL(SeqNum=1, OpType=ALLREDUCE, NumelIn=131072000), device='cuda:0', grad_fn=<AddBackward0>",
        "run `pip install --upgrade optree`, or python -m bitsandbytes and see the output",
        "Command '['ninja', '-v']' returned non-zero exit status 1.",
    ],
)  # fmt: skip
@pytest.mark.parametrize("name", ["root", "torch", "cuda"])
def test_what_only_looks_private_is_kept(monkeypatch, name, text):
    become(monkeypatch, name, name)
    assert redacted(text) == text


@pytest.mark.parametrize("name", WORDS)
def test_a_user_or_host_named_like_a_word_changes_no_fact_or_advice(monkeypatch, tmp_path, name):
    (tmp_path / "freeze.txt").write_text(FREEZE + "bitsandbytes==0.42.0\n")
    monkeypatch.chdir(tmp_path)
    command = (
        "torchrun --nproc_per_node 2 train.py --bf16 --fsdp full_shard --use_peft --load_in_4bit --optim adamw_torch"
    )
    answer = envdoctor.check(from_="freeze.txt", command=command.split())
    become(monkeypatch, name, name)
    bug = redacted(BugReport(answer, launch=f"{command} --out /scratch/{name}/x", context=(f"{name}@{name}:~$",)))
    assert answer.job["distributed"] == "fsdp"
    assert bug.report == answer
    assert bug.launch == f"{command} --out /scratch/.../x"


def test_no_shipped_rule_is_changed(monkeypatch):
    become(monkeypatch, "adam", "cuda")
    environment = Environment(driver="550.54.15", packages={"torch": "2.4.0"})
    findings = [finding_of(name, rule, environment, "error", "known", []) for name, rule in load_rules(()).items()]
    assert redacted(findings) == findings


def test_no_sentence_in_the_checks_is_changed():
    sentences = []
    for path in Path(envdoctor.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        sentences += [
            text for text in texts if re.search(r"[a-z]+ [a-z]+ [a-z]+", text) and not re.search(r"[\\|]", text)
        ]
    assert len(sentences) > 200
    advice = [Fix(text) for text in sentences]
    assert redacted(advice) == advice


def test_rules_still_know_their_symptoms_in_a_redacted_log():
    rules = load_rules(())
    errors = [case.error for rule in rules.values() for case in rule.example if case.error]
    shown = dict(zip(errors, redacted(errors), strict=True))
    for name, rule in rules.items():
        if any(shown.get(case.error) != case.error for case in rule.example):
            examples = tuple(replace(case, error=shown.get(case.error)) for case in rule.example)
            assert list(example_problems(replace(rule, example=examples))) == [], name


def test_facts_are_kept_whatever_they_look_like(monkeypatch):
    become(monkeypatch, "plumcake", "quadro9")
    environment = Environment(
        packages={"plumcake": "10.2.3.4", "secret": "1.0", "trl": f"0.9+g{COMMIT}"},
        origins={"trl": Origin("git", "https://github.com/huggingface/trl", COMMIT)},
        gpus=(Gpu("Quadro9 RTX"),),
    )
    answer = report_with(environment, findings=(finding_with(evidence=("plumcake 10.2.3.4 is installed",)),))
    assert redacted(answer) == answer


def test_a_condition_is_redacted_as_evidence_is():
    text = "the job reaches /home/jroe/plum/data, with --db-pass tansy12 on node kestrel-gpu-014"
    shown = redacted(finding_with(condition=text, evidence=(text,)))
    assert shown.condition == "the job reaches /home/.../data, with --db-pass <secret> on node <host>"
    assert shown.evidence == (shown.condition,)


def test_an_internal_field_is_left_alone_and_never_shown():
    answer = report_with(findings=(finding_with(subjects=("/home/jroe/plum",)),))
    assert redacted(answer) == answer
    for text in (json_text(answer), markdown(answer), bug_report(BugReport(answer))):
        assert "jroe" not in text


def test_a_field_that_redaction_does_not_know_is_private():
    class Future(Struct):
        id: str
        version: str

    assert redacted(Future("/home/jroe/plum", KEYS["hex32"])) == Future("/home/...", "<secret>")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/usr/bin/python3.11", "/usr/bin/python3.11"),
        ("/opt/conda/envs/sft/bin/python", "/opt/conda/envs/sft/bin/python"),
        ("/nfs/people/akowal/miniconda3/envs/my env/bin/python", "~/miniconda3/envs/my env/bin/python"),
        ("PROJECT/.venv/bin/python", "./.venv/bin/python"),
        ("/nfs/people/akowal/brightwater/.venv/bin/python", "~/.../.venv/bin/python"),
        ("/scratch/jroe/bin/python", "/scratch/.../bin/python"),
        (r"C:\Users\Ann Lee\miniconda3\envs\sft\python.exe", r"C:\Users\...\miniconda3\envs\sft\python.exe"),
    ],
)
def test_the_interpreter_still_works_where_its_path_names_nobody(monkeypatch, tmp_path, path, expected):
    monkeypatch.chdir(tmp_path)
    path = path.replace("PROJECT", str(tmp_path))
    answer = redacted(report_with(Environment(interpreter=path), unchecked=(f"torch is not installed in {path}.",)))
    assert answer.environment.interpreter == expected
    assert answer.unchecked == (f"torch is not installed in {expected}.",)
    assert redacted(answer) == answer


def test_a_file_above_the_working_directory_is_shown_by_a_relative_path(monkeypatch, tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    ignored = Ignored("name-missing", "error", str(tmp_path / "pyproject.toml"))
    assert redacted(ignored).by == "../../pyproject.toml"


def test_a_pasted_command_starts_no_other_interpreter_and_writes_no_file(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    environment = Environment(interpreter="/home/jroe/plum/v/bin/python")
    answer = report_with(environment, findings=(finding_with(fixes=(Fix("Upgrade", install=("peft>=0.12",)),)),))
    (command,) = re.findall(r"`(/home.*)`", markdown(answer))
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 127
    line = redacted_launch("K=plum printf '%s\\n' --a plum --b=plum c.d=plum")
    assert subprocess.run(line, shell=True, capture_output=True).stderr == b""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "private",
    [
        {"env": {"LD_LIBRARY_PATH": "/usr/lib:/home/jroe/plum/lib"}},
        {"remove": ("torch",), "install": ("torch",), "index_url": "https://pypi.brightwater.io/simple"},
        {"install": ("trl @ git+https://github.com/brightwater/trl",)},
    ],
)
def test_a_fix_that_cannot_be_shown_whole_has_no_command(private):
    shown = redacted(Fix("Do this", set={"peft": "lora"}, **private))
    summary = "Do this (the command holds private details; --format text shows it)"
    assert shown == Fix(summary, set={"peft": "lora"}, manual=True)


@pytest.mark.parametrize(
    ("index", "has_command"), [("https://download.pytorch.org/whl/cu126", True), ("https://pypi.brightwater.io", False)]
)
def test_a_plan_in_markdown_has_no_command_for_a_private_index(index, has_command):
    plan = Plan(install=("torch==2.9.1",), index_url=index, changes=(Change("torch", "2.8.0", "2.9.1"),))
    text = plan_markdown(Repair(report_with(Environment()), plan))
    assert ("pip install" in text) == has_command, text
    assert "brightwater" not in text


@pytest.mark.parametrize("form", ["json", "markdown"])
@pytest.mark.parametrize("model", ["Qwen/QwQ-32B-AWQ-W4A16-G128", "/scratch/fsdp/Client Work/Llama 3.1"])
def test_a_redacted_report_reads_back_to_the_same_facts(venv, tmp_path, form, model):
    venv.add_torch("2.4.0+cpu").add("peft", "0.11.1")
    (tmp_path / "job.log").write_text(TRACEBACK + "OSError: /home/lora/x and /home/fsdp/y are full")
    job = ["--set", f"model={model}", "--set", "distributed=fsdp", "--set", "peft=lora", "--log", "job.log"]
    arguments, someone = ["report", "--python", venv.python, "--no-probes", *job], {"LOGNAME": "torch", "cwd": tmp_path}
    first = report(*arguments, **someone)
    again = report("--from", "-", stdin=run(*arguments, "--format", form, **someone).stdout)
    assert first["job"] == {"distributed": "fsdp", "peft": "lora", "model": model.replace("fsdp/Client Work", "...")}
    for key in ("environment", "job", "job_sources", "verdict"):
        assert again[key] == first[key]


def test_nodes_keep_their_names_and_nothing_else(monkeypatch):
    names = ("kestrel-07.lab.brightwater.net", "kestrel-08.lab.brightwater.net")
    seen = (f"{names[1]}: cannot read /home/jroe/plum on node kestrel-07, with {KEYS['hex32']}",)
    found = NodeFinding(
        id="x", severity="error", certainty="known", title="T", explanation="E", evidence=seen, nodes=names
    )
    answer = NodesReport(
        envdoctor="1",
        verdict="broken",
        nodes=names,
        silent=(),
        groups=(NodeGroup(names, report_with(Environment(interpreter="/home/jroe/plum/.venv/bin/python"))),),
        comparison=Comparison(groups=(names,), differences=(), compared=1),
        together=(),
        findings=(found,),
        unchecked=(),
    )
    assert redacted(answer).findings[0].evidence == (
        f"{names[1]}: cannot read /home/... on node kestrel-07, with <secret>",
    )
    assert re.findall("jroe|plum", nodes_markdown(answer)) == []


def test_the_inputs_of_diff_stay_apart():
    inputs = ("/home/jroe/a/report.json", "/home/jpoe/a/report.json")
    models = (Variant("/data/plum/Llama-3", inputs[:1]), Variant("/data/plum/Qwen3", inputs[1:]))
    shown = redacted(
        Comparison(
            groups=(inputs[:1], inputs[1:]),
            differences=(Difference("model", models, key=FactKey("job", "model")),),
            compared=1,
        )
    )
    assert shown.groups == (("/home/.../report.json (1)",), ("/home/.../report.json (2)",))
    assert shown.differences[0].values[1] == Variant("/data/.../Qwen3", shown.groups[1])


def test_a_plan_is_redacted_but_for_the_undo_command_in_json():
    undo = ("/home/jroe/v/bin/python", "/home/jroe/.local/state/envdoctor/undo/plum/restore.py")
    notes = ("This replaces your git install of trl from https://jroe:tansy12@git.brightwater.io/trl.",)
    repair = Repair(report_with(), Plan(notes=notes, undo=undo, outcome="applied"))
    plan = json.loads(plan_json(repair))["plan"]
    assert plan.pop("undo") == list(undo)
    assert re.findall("jroe|tansy|brightwater", json.dumps(plan) + plan_markdown(repair)) == []


NAMES = st.from_regex(r"[a-z]{1,8}([_.-][a-z]{1,8})?", fullmatch=True).filter(
    lambda name: not re.search("model|^m$", name)
)
AROUND = st.text(string.ascii_letters + string.digits + " ,;:=@/'\"&$#!-_.{[\\", max_size=5)
FORMS = ["--{k} {v}", "--{k}={v}", "{k}={v}", "+{k}={v}", "{v}", "--{k} 1 {v}", "--{k} {json}", "--{k} {url}"]


@given(NAMES, AROUND, AROUND, st.sampled_from(FORMS), st.booleans())
@example("a", "'", "", "--{k} {json}", True)  # Python prints a word that has both kinds of quote with \'
def test_an_unknown_value_is_hidden_however_it_is_written(name, before, after, form, repeated):
    value = f"Q{before}Zebu7vole{after}Q"
    parts = {"k": name, "v": value, "json": json.dumps({name: [value]}), "url": f"https://me:{value}@x.io/{value}"}
    words = ["python", "train.py", *(word.format(**parts) for word in form.split()), "--bf16", "--lora_r", "16"]
    shown = redacted(f"Command '{words}' died") if repeated else redacted_launch(shlex.join(words))
    assert "Zebu7vole" not in shown
    assert shown.endswith("'--bf16', '--lora_r', '16']' died" if repeated else " --bf16 --lora_r 16")


@given(st.integers(1000, 10**12), st.sampled_from(["--pin {}", "--code={}", "db.pw={}", "DOOR={}", "{}"]))
def test_a_long_number_is_shown_only_as_a_quantity(number, form):
    assert str(number) not in redacted_launch(f"python t.py {form.format(number)}")
    assert str(number) in redacted_launch(f"python t.py --max_steps {number}")


def test_nearly_every_random_key_is_found():
    keys = [random_text(BASE62, 32, seed) for seed in range(500)]
    assert len([key for key in redacted([f"refused {key} twice" for key in keys]) if "<secret>" not in key]) <= 5


PIECES = [
    *"/\\:@'\" \n=,.-[]{}()<>~$",
    "home",
    "C:",
    "://",
    "--k",
    "token",
    "python t.py ",
    "Command '",
    "ab",
    "1",
    "é",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_can_be_redacted_in_any_field(text):
    answer = report_with(Environment(interpreter=text), job={"model": text, "peft": "lora"}, unchecked=(text,))
    shown = redacted(BugReport(answer, launch=text, accelerate_config=text))
    assert shown.report.job["peft"] == "lora"
