"""Made-up private values in the shapes that real ones have, and the inputs that carry them into a report.

In a case, «text» must not reach the report and ⟦text⟧ must. @name@ is a key, made at run time so that no scanner takes
this file for a leak.
"""

import base64
import random
import re
import shlex
import string
from typing import NamedTuple

FREEZE = "torch==2.4.0\ntransformers==4.44.2\npeft==0.12.0\naccelerate==0.33.0\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
ACCELERATE = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 2\n"
BASE62, HEX = string.ascii_letters + string.digits, "0123456789abcdef"


def random_text(alphabet, length, seed):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def _base64(text):
    return base64.urlsafe_b64encode(text.encode()).decode()


KEYS = {
    "hf": "hf" + "_" + random_text(string.ascii_letters, 34, 1),
    "hex40": random_text(HEX, 40, 2),
    "hex32": random_text(HEX, 32, 3),
    "hex64": random_text(HEX, 64, 4),
    "github": "gh" + "p_" + random_text(BASE62, 36, 5),
    "gitlab": "gl" + "pat-" + random_text(BASE62, 20, 6),
    "openai": "s" + "k-proj-" + random_text(BASE62 + "_-", 80, 7),
    "groq": "gs" + "k_" + random_text(BASE62, 52, 8),
    "aws_id": "AK" + "IA" + random_text(string.ascii_uppercase + "234567", 16, 9),
    "aws_secret": "/".join(random_text(BASE62, 13, seed) for seed in (10, 11, 12)),
    "jwt": ".".join([_base64('{"alg":"HS256"}'), _base64('{"sub":"12345"}'), random_text(BASE62, 43, 13)]),
    "plain25": random_text(BASE62, 25, 14),
    "plain32": random_text(BASE62, 32, 15),
    "lower32": random_text(string.ascii_lowercase + string.digits, 32, 16),
    "base64": random_text(BASE62 + "+/", 86, 17) + "==",
    "basic": _base64("mirela:plum-orchard"),
    "uuid": "-".join(random_text(HEX, length, 18 + length) for length in (8, 4, 4, 4, 12)),
    "hook": random_text(BASE62, 24, 19),
    "telegram": "7012345678:" + "AA" + random_text(BASE62, 33, 20),
    "pem": "-----BEGIN " + "PRIVATE KEY-----",
    "body": random_text(BASE62 + "+/", 64, 21),
}

# What follows `python train.py`, unless it has a program of its own.
LAUNCHES = r"""
--hub_token «@hf@» ⟦--bf16⟧
--hub_token=«@hf@» ⟦--learning_rate 2e-5⟧
wandb.key=«@hex40@» ⟦trainer.max_steps=20000⟧
+db.pw=«Lilac4Tree» ⟦optim.lr=0.0003⟧
--db-pass «Marmot77x» ⟦--seed 1234⟧
--password «Qui,nce9» ⟦--max_new_tokens 4096⟧
--password '«two grey» «herons»' ⟦--fp16 True⟧
--password «-Zt7qLm» ⟦--num_train_epochs 3⟧
--password «Pl=umTart» ⟦--lora_r 16⟧
--pin «482913» ⟦--max_length 131072⟧
--door «7741» ⟦--save_steps 5000⟧
--db-password «20240817» ⟦--dataloader_pin_memory False⟧
--card «4556737586899855»
--judge «@groq@» ⟦--optim paged_adamw_8bit⟧
--x «blackthorn» ⟦--lr_scheduler_type cosine_with_restarts⟧
«blackthorn9» ⟦--report_to wandb⟧
--bf16 «@hex32@»
«@basic@»
-p«Marmot77x» ⟦--attn_implementation flash_attention_2⟧
-u «mirela» -k «sloe-gin»
--notify https://hooks.slack.com/services/«T04QX8»/«B07RZ2»/«@hook@»
--hook=https://discord.com/api/webhooks/«118822334455667788»/«@plain32@»
--db postgresql://«mirela»:«p@ss/w0rdy»@«dbhost7»:5432/«ledger»
--mlflow http://«mirela»:«tansy12»@«mlflow.brightwater.io»
--data s3://«brightwater-raw»/«claims-2026»/train.parquet
--data gs://«brightwater»/«oncology»
--data 'https://«bwstore».blob.core.windows.net/c/f?sv=2024&sig=«@plain32@»'
--extra '{"key": "«tansy12»", "⟦stage": 2⟧}'
--extra='{"db": {"who": "«mirela»", "code": «918273»}}'
--extra "{'key': '«tansy12»'}"
--extra '{"«mirela@brightwater.io»": 1}'
--headers 'Authorization: Bearer «@plain25@»'
--tags «falcon-merger»,«brightwater» ⟦--lora_target_modules q_proj,v_proj⟧
--people «mirela» «okonkwo» ⟦--target_modules q_proj k_proj⟧
--run_name «falcon-merger-7» ⟦--fsdp 'full_shard auto_wrap'⟧
--wandb_entity «brightwater» --wandb_project «oncology»
--hub_model_id «brightwater»/«claims-bot» ⟦--model_name_or_path meta-llama/Llama-3.1-8B⟧
--dataset_name «brightwater»/«claims» ⟦--template llama3⟧
--train_file data/«patients_2026».json ⟦--deepspeed ds_z3.json⟧
--system_prompt 'You work for «Brightwater Mutual»'
--email «mirela.voss»@«brightwater».io
--output_dir /scratch/users/«mvoss»/«falcon»
--output_dir /global/homes/m/«mvoss»/run
--output_dir /home1/«08123»/«mvoss»/run
--output_dir /pscratch/sd/m/«mvoss»/run
--output_dir /gpfs/projects/«bsc88»/«okonkwo»/run
--output_dir /n/holylabs/LABS/«voss_lab»/Users/«okonkwo»
--output_dir '/mnt/c/Users/«Mirela» «Voss»/«Client Work»/out'
--output_dir 'C:\Users\«Mirela» «Voss»\«falcon»'
--output_dir '\\«fileserver3»\«legal»\out'
--output_dir ~«okonkwo»/«falcon»
--output_dir ../«okonkwo»/«falcon»
--model_name_or_path /data/«okonkwo»/«falcon-merger»/⟦Llama-3.1-8B⟧
--model_name_or_path '/Volumes/«Client Disk»/⟦Qwen2.5-7B⟧'
--model_name_or_path /nfs/«okonkwo»/hf/hub/⟦models--Qwen--Qwen2.5-7B/snapshots/⟧abc123
--model_name_or_path s3://«brightwater-models»/«falcon9»
--model_name_or_path https://«mirela»:«tansy12»@«models.brightwater.io»/m
--deepspeed /lustre/«okonkwo»/«falcon9»/⟦ds_config.json⟧
DB_URI=«plumcake» ⟦CUDA_VISIBLE_DEVICES=0,1⟧ python train.py
WANDB_API_KEY=«@hex40@» ⟦NCCL_DEBUG=INFO⟧ python train.py
PIN=«4821» ⟦OMP_NUM_THREADS=8⟧ python train.py
env my_pw=«tansy12» ⟦CUDA_HOME=/usr/local/cuda-12.4⟧ python train.py
https_proxy=http://«mirela»:«tansy12»@«proxy7»:3128 python train.py
LD_LIBRARY_PATH=/home/«okonkwo»/lib:⟦/usr/local/cuda/lib64⟧ python train.py
AWS_ACCESS_KEY_ID=«@aws_id@» AWS_SECRET_ACCESS_KEY=«@aws_secret@» python train.py
torchrun --master_addr «headnode4» ⟦--master_port 29500⟧ ⟦train.py⟧
torchrun --rdzv_endpoint=«10.41.7.19»:29400 ⟦--nproc_per_node=8⟧ train.py
srun -A «proj4471» -p «voss-lab» --mail-user=«mirela»@«uni-x.edu» ⟦--gres=gpu:4⟧ python train.py
srun --export=ALL,TOKEN=«tansy12» -w «kestrel[01-04]» python train.py
bash -c 'export K=«tansy12» && python train.py --who «mirela» ⟦--bf16⟧'
/home/«okonkwo»/miniconda3/envs/«falcon9»/bin/python /srv/«brightwater»/⟦train.py⟧
docker run -e KEY=«tansy12» -v /home/«okonkwo»:/w «registry.brightwater.io»/t:1 python train.py
"python train.py --pw '«tansy 12»' --k=«@hex32@» ⟦--bf16⟧"
⟦./go⟧ «tansy12» --db «plumcake»
--neptune_api_token «@base64@» ⟦--per_device_train_batch_size 4⟧
--ssh-tunnel «dferreira»@«bastion.northgale.com»:2222 ⟦--gradient_checkpointing⟧
--logger.init_args.entity=«northgale-ai» ⟦--trainer.precision=bf16-mixed⟧
'data.sources=[«payroll_2025»,«hr_tickets»]' ⟦data.max_len=2048⟧
--connection 'Server=«sqlprod02»;Database=«Payroll»;Uid=«sa_dferreira»;Pwd=«Otter#44»'
--resume_from_checkpoint /fsx/«dferreira»/«osprey»/⟦checkpoint-1500⟧
--sms +«447700900123» ⟦--warmup_ratio 0.03⟧
--tokenizer_name /ocean/projects/«cis230045p»/«dferreira»/⟦mistral-tok⟧
--otp «094»-«718» ⟦--logging_steps 10⟧
--auth-file ~/.config/gcloud/«northgale-prod-3f2a».json
--model '{"key": "«tansy12»"}' ⟦--ref_model RedHatAI/QwQ-32B-AWQ-W4A16-G128⟧
--model «mirela»:«tansy12»@«kestrel7»
--gps «51.50722»,«-0.12758»
SPACE=«northgale» HF_ENDPOINT=https://«hub.northgale.com» ⟦TOKENIZERS_PARALLELISM=false⟧ python train.py
apptainer exec --bind /cluster/«dferreira»:/w /cluster/«imgs»/«osprey».sif python train.py
"""

# The message of a RuntimeError, unless it names an exception of its own.
MESSAGES = r"""
CalledProcessError: Command '['wandb', 'login', '«@hex40@»']' ⟦returned non-zero exit status 1⟧.
CalledProcessError: Command '['/home/«okonkwo»/v/bin/python', '⟦train.py⟧', '--db', '«plumcake»', ⟦'--bf16'⟧]' died
CalledProcessError: Command '['python', 'train.py', '«tansy12»', 'a.b=«sloegin»', '--door', '«7741»']' returned 1
CalledProcessError: Command '['mysql', '-u«mirela»', '-p«tansy12»']' returned non-zero exit status 1.
CalledProcessError: Command 'curl -u «mirela»:«tansy12» https://«files.brightwater.io»/x' returned non-zero
CalledProcessError: Command '['/usr/bin/gcc', '/tmp/«tmpq8x2zk1v»/main.c', ⟦'-lcuda'⟧, '-I/home/«okonkwo»/inc']' died
ValueError: Some specified arguments are not used by the HfArgumentParser: [⟦'--db_pass'⟧, '«tansy12»']
train.py: error: unrecognized arguments: ⟦--db⟧ «plumcake» «tansy12»
Error executing job with overrides: ['db.who=«mirela»', ⟦'lr=0.001'⟧]
could not start python train.py --db «plumcake» «tansy12»
⟦Invalid user token⟧: «@hf@»
API key must be 40 characters long, yours was «@hex32@»
Incorrect API key provided: «@openai@». ⟦You can find your API key⟧
rejected «@plain32@» ⟦after 3 tries⟧
rejected «@lower32@»
rejected «@hex64@»
rejected «@github@» and «@gitlab@»
rejected «@aws_id@» with «@aws_secret@»
rejected «@jwt@»
rejected «@uuid@»
DefaultEndpointsProtocol=https;AccountName=«bwstore»;AccountKey=«@base64@»
cannot parse @pem@ «@body@»
401 for {'Authorization': 'Basic «@basic@»', 'X-Api-Key': '«tansy12»'}
401 with Cookie: session=«sloegin4»; theme=«plumcake»
bad config {'db': '«plumcake»', ⟦'rope_type': 'llama3'⟧, ⟦'factor': 8.0⟧}
bad Namespace(who='«mirela»', code='«tansy12»', ⟦lr=0.0002⟧, ⟦dtype=torch.bfloat16⟧)
login failed: password=«tansy,12» ⟦for the tracker⟧
wrong password «Tansy!2026» ⟦was given⟧
the PIN is «48213»
FATAL: password authentication failed for user "«mvoss»"
Access denied for user '«mvoss»'@'«10.41.7.19»'
could not translate host name "«pgprod3»" ⟦to address⟧
404 for url: https://hooks.slack.com/services/«T04QX8»/«B07RZ2»/«@hook@»
404 for url: https://api.telegram.org/bot«@telegram@»/sendMessage
403 for url: https://«bwstore».s3.amazonaws.com/«claims».csv?X-Amz-Signature=«@hex64@»
404 for url: https://huggingface.co/datasets/«brightwater»/«claims»/resolve/main/a.json
401 for url: ⟦https://huggingface.co/meta-llama/Llama-3.1-8B/resolve/main/config.json⟧?t=«tansy12»
HTTPSConnectionPool(host='«mlflow.brightwater.io»', ⟦port=443⟧): Max retries exceeded with url: /a?k=«sloegin»
cannot reach redis://:«tansy12»@«cache-prod»:6379/0
git clone git@github.com:«brightwater»/«falcon9».git failed
scp to «mvoss»@«kestrel7»:/data/«falcon9» failed
mail «mirela.voss»@«brightwater.co.uk» about it
cannot resolve «train-07.ml.brightwater.net»
The client socket has failed to connect to [«headnode4»]:29500 ⟦(errno: 111⟧
Connection closed by peer [«10.41.7.19»]:4321 and «2001:db8:41::19»
timed out on node «kestrel-gpu-014», ⟦rank 3⟧
«ip-10-41-7-19» is down
User: arn:aws:iam::«481516234200»:user/«mvoss» is not authorized
No such file or directory: '/global/u2/m/«mvoss»/«falcon9»/«claims».csv'
No such file or directory: '/Users/«mvoss»/Documents/«Brightwater Mutual»/«Q3 claims».csv'
No such file or directory: 'C:\\Users\\«Mirela» «Voss»\\OneDrive - «Brightwater»\\a.txt'
cannot open C:\Users\«Mirela» «Voss»\AppData\Local\⟦Lib\site-packages\torch\lib\fbgemm.dll⟧ ⟦or one of its⟧
cannot open /mnt/d/«Client Work»/«falcon9»/a.bin ⟦for reading⟧
cannot open \\wsl.localhost\Ubuntu\home\«mvoss»\«falcon9»
cannot open /work/«08123»/«mvoss»/«frontera»/x and ⟦/usr/lib/x86_64-linux-gnu/libcuda.so.1⟧
/afs/«cern.ch»/user/m/«mvoss»/e/⟦lib/python3.11/site-packages/flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so⟧ is bad
/tmp/torchinductor_«mvoss»/ab/⟦kernel.py⟧ did not compile
/home/«mvoss»/run is full, and «mvoss» is over quota
cannot read file:///nfs/«okonkwo»/«falcon9»
cannot read $SCRATCH/«falcon9»/«claims».csv
DatasetNotFoundError: Dataset '«northgale»/«hr_tickets»' doesn't exist on the Hub or cannot be accessed.
ClientError: An error occurred (AccessDenied) when calling PutObject on bucket «northgale-ml-prod»
CommError: entity «northgale-ai» not found during upsertBucket
OperationalError: connection to server at "«db.northgale.com»" («172.20.4.9»), port 5432 failed
SMTPAuthenticationError: (535, b'Username and Password not accepted for «d.ferreira»@«northgale.com»')
AssertionError: environ({'SSH_CLIENT': '«172.20.4.77» 51234 22', 'MYKEY': '«Otter44x»'})
InvalidHeader: Invalid leading whitespace in header value: ' «@plain32@»\n'
ValueError: could not convert string to float: '«Otter#44»'
PermissionError: [Errno 13] Permission denied: '/leonardo/home/userexternal/«dferreir»/.cache'
ConnectionError: ssh: connect to host «lxgpu0412» port 22: Connection timed out
DistBackendError: NCCL error, socketStartConnect: Connect to «172.20.4.9»<41233> failed on «h100-st-p5-12»
RayTaskError: ray::train() (pid=4412, ip=«172.20.4.9», actor_id=«@hex32@»)
DefaultCredentialsError: File /var/secrets/«northgale-prod».json was not found, project «northgale-482915»
CalledProcessError: Command '['aws', 's3', 'sync', 's3://«northgale-ml»/x', '«osprey_out»']' died
KeyError: 'netrc: machine api.wandb.ai login user password «@hex40@»'
FileNotFoundError: [WinError 3] The system cannot find the path specified: 'D:/«Kunden»/«Müller GmbH»/daten'
OSError: cannot open /content/drive/MyDrive/«Thesis Ferreira»/«interviews».jsonl
"""

# Lines of accelerate's default config, which a report quotes.
CONFIGS = r"""
main_process_ip: «headnode4»|⟦main_process_port: 29500⟧
main_process_ip: «10.41.7.19»|⟦mixed_precision: 'no'⟧
# ask «Mirela» for the password «tansy12»|⟦gpu_ids: all⟧
tpu_name: «falcon-pod»|tpu_zone: «europe-west4-a»
iam_role_name: «brightwater-sagemaker»|profile: «mvoss»
commands:|- export K=«tansy12»|- «./fetch-claims»
note: >|  «tansy12»: is the|  «sloegin» password
env: {who: «mirela», code: «918273»}
deepspeed_config:|  deepspeed_hostfile: /home/«okonkwo»/«kestrels»|  ⟦zero_stage: 3⟧
fsdp_config:|  ⟦fsdp_transformer_layer_cls_to_wrap: LlamaDecoderLayer⟧|  owner: «mvoss»
rdzv_conf: «lxgpu0412»:29400|⟦same_network: true⟧
sagemaker_inputs_file: "«northgale_inputs».tsv"|base_job_name: «osprey»
"""

# Files given with --job, by their suffix.
JOB_FILES = r"""
yaml|model_name_or_path: /data/«okonkwo»/«falcon9»/⟦Llama-3.1-8B⟧|finetuning_type: lora|hf_hub_token: «@hf@»
yaml|base_model: s3://«brightwater-models»/«falcon9»|adapter: qlora|wandb_entity: «oncology»
yaml|model_name_or_path: ⟦Qwen/Qwen2.5-7B⟧|finetuning_type: lora|deepspeed: /home/«okonkwo»/«falcon9»/z.json
yaml|model_name_or_path: a/b|finetuning_type: lora|deepspeed: https://«mirela»:«tansy12»@«cfg.brightwater.io»/z.json
sh|export K=«tansy12»|python /projects/«voss_lab»/«falcon9»/⟦train.py⟧ --model_name_or_path /u/«mvoss»/⟦gemma-2b⟧
sh|#SBATCH -A «proj4471»|accelerate launch --config_file /home/«okonkwo»/«falcon9»/⟦fsdp.yaml⟧ t.py --k «tansy12»
py|from transformers import AutoModel|AutoModel.from_pretrained("/mnt/«legal»/«mvoss»/⟦bert-base⟧", token="«@hf@»")
py|from transformers import AutoModel|AutoModel.from_pretrained(r"C:\Users\«Mirela» «Voss»\⟦bert-base⟧")
yaml|base_model: /weka/«dferreira»/⟦Mistral-7B-v0.3⟧/|adapter: lora|deepspeed: ../«dferreira»/«osprey»/zero2.json
py|from transformers import AutoModel|AutoModel.from_pretrained("../../«northgale»/⟦phi-2⟧")
"""

# Lines that follow a freeze.
PASTES = r"""
trl @ git+https://«@github@»@github.com/huggingface/trl.git@0123456789abcdef0123456789abcdef01234567
trl @ git+https://oauth2:«@gitlab@»@«gitlab.brightwater.io»/«ml-team»/trl.git@0123456
trl @ git+ssh://git@github.com/«brightwater»/«falcon9».git@0123456
-e git+https://«mirela»:«tansy12»@github.com/«mvoss»/trl.git@0123456#egg=trl
trl @ file:///home/«okonkwo»/«falcon9»/trl-0.9.6-py3-none-any.whl
-e /Users/«mvoss»/«Client Work»/trl
trl @ https://«pypi.brightwater.io»/t/«@plain25@»/trl-0.9.6-py3-none-any.whl
--extra-index-url https://«mirela»:«tansy12»@«pypi.brightwater.io»/simple
-r /home/«okonkwo»/«falcon9»/base.txt
WANDB_API_KEY=«@hex40@»
DB_PIN=«482913»
export PASSWORD=«tansy12»
--db-pass «tansy12»
«tansy12»==«plum;cake»
Location: /home/«okonkwo»/«falcon9»/lib/python3.11/site-packages
unsloth @ git+https://«dferreira»:«@plain25@»@dev.azure.com/«northgale»/_git/unsloth
# Editable install with no version control («osprey»==0.1) in /Users/«dferreira»
"""

# A variable of envdoctor's own process, and a message that repeats its value.
VARIABLES = r"""
DB_PASSWORD=«blackthorn»|the server refused «blackthorn» ⟦twice⟧
SERVICE_TOKEN=«sloe-gin-fizz»|«sloe-gin-fizz» has expired
LOGNAME=«okonkwo»|«okonkwo» is over quota
HOME=/nfs/«b7»/«okonkwo»|cannot write /nfs/«b7»/«okonkwo»/⟦.cache/huggingface⟧
CUDA_HOME=/sw/«voss_lab»/⟦cuda-12.4⟧|no compiler
OPENAI_KEY=«otter-river-4»|AuthenticationError for «otter-river-4»
"""

# The working directory, below a temporary one. The job's files are named by their whole paths.
FOLDERS = r"""
home/«mvoss»/«falcon9»
clients/«Brightwater Mutual»/«claims bot»
scratch/«okonkwo»
nfs/«ferreira_group»/«osprey»
"""


class PlantedCase(NamedTuple):
    """One line of the tables above, and the channel by which it reaches a report."""

    channel: str
    text: str

    @property
    def private(self):
        return [_with_keys(value) for value in dict.fromkeys(re.findall("«(.*?)»", self.text))]

    @property
    def public(self):
        return re.findall("⟦(.*?)⟧", self.text)

    @property
    def plain(self):
        return _with_keys(re.sub("[«»⟦⟧]", "", self.text))


def _with_keys(text):
    return re.sub(f"@({'|'.join(KEYS)})@", lambda match: KEYS[match[1]], text)


def cases(**channels):
    return [PlantedCase(channel, line) for channel, lines in channels.items() for line in lines.strip().split("\n")]


CASES = cases(
    launch=LAUNCHES, message=MESSAGES, config=CONFIGS, job=JOB_FILES, paste=PASTES, variable=VARIABLES, folder=FOLDERS
)


def set_up(case, folder, python):
    """Writes the case's files. Returns the arguments of `envdoctor report`, its variables and its working directory."""
    text, lines = case.plain, case.plain.split("|")
    arguments, variables = ["--from", "freeze.txt"], {"HF_HOME": str(folder / "hf")}
    files = {"freeze.txt": FREEZE}
    if case.channel in ("config", "variable"):
        arguments = ["--python", str(python), "--no-probes"]
    if case.channel == "launch":
        has_program = re.search(r"(?:python|torchrun) |^\./", text)
        arguments += ["--", *shlex.split(text if has_program else f"python train.py {text}")]
    elif case.channel in ("message", "variable"):
        message = text
        if case.channel == "variable":
            assignment, message = lines
            name, _, value = assignment.partition("=")
            variables[name] = value
        files["job.log"] = TRACEBACK + (message if re.match(r"\w+Error: ", message) else f"RuntimeError: {message}")
        arguments += ["--log", "job.log"]
    elif case.channel == "config":
        files["hf/accelerate/default_config.yaml"] = ACCELERATE + "\n".join(lines)
    elif case.channel == "job":
        files[f"job.{lines[0]}"] = "\n".join(lines[1:])
        arguments += ["--job", f"job.{lines[0]}"]
    elif case.channel == "paste":
        files["freeze.txt"] += text
    else:
        folder /= text
        files |= {
            "sft.yaml": "finetuning_type: lora\nbf16: true\ndeepspeed: gone.json",
            "job.log": TRACEBACK + "KeyError: 1",
        }
        arguments += ["--job", str(folder / "sft.yaml"), "--log", str(folder / "job.log")]
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content + "\n")
    return arguments, variables, folder


def leaked(case, output):
    """The private values that are there, whole or by any 12 characters."""
    text = _unescaped(output)

    def is_there(value):
        return any(value[start : start + 12] in text for start in range(max(len(value) - 11, 1)))

    return [value for value in case.private if is_there(value)]


def lost(case, output):
    """The harmless values that are missing."""
    return [value for value in case.public if value not in output and value not in _unescaped(output)]


def _unescaped(output):
    return re.sub(r"\\([^\w\s]|_)", r"\1", output.replace("<!-- -->", "").replace("\\u0040", "@"))
