"""Code that a miner might add, for the tests of the copy gate. It is never run."""

import random

SCAN = """
class SelectiveScan(nn.Module):
    def forward(self, x):
        batch, time, width = x.shape
        inner, gate = self.expand(x).chunk(2, dim=-1)
        inner = F.silu(self.conv(inner.transpose(1, 2))[..., :time].transpose(1, 2))
        step, write, read = self.select(inner).split([self.rank, self.size, self.size], dim=-1)
        step = F.softplus(self.step(step) + self.step_bias)
        decay = torch.exp(-step[..., None] * self.log_rate.exp())
        drive = (step * inner)[..., None] * write[:, :, None, :]
        state = x.new_zeros(batch, inner.size(-1), self.size)
        outputs = []
        for t in range(time):
            state = decay[:, t] * state + drive[:, t]
            outputs.append((state * read[:, t, None]).sum(-1))
        mixed = torch.stack(outputs, dim=1) + inner * self.skip
        return self.out(mixed * F.silu(gate))
"""
RETENTION = """
class Retention(nn.Module):
    def forward(self, x):
        shifted = F.pad(x, (0, 0, 1, -1))
        blend = x + (shifted - x) * torch.sigmoid(self.blend(x))
        q, k, v = self.qkv(blend).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = F.elu(q) + 1, (F.elu(k) + 1) / k.size(-1) ** 0.5
        places = torch.arange(x.size(1), device=x.device)
        gap = (places[:, None] - places[None, :]).clamp(min=0)
        fade = ((1 - 2 ** (-5 - self.head_ids))[:, None, None] ** gap).tril()
        scores = (q @ k.mT) * fade / fade.sum(-1, keepdim=True).sqrt()
        scores = scores / scores.detach().abs().sum(-1, keepdim=True).clamp(min=1)
        mixed = self.norm(scores @ v).transpose(1, 2).flatten(2)
        return self.out(mixed * torch.tanh(self.gate(blend)))
"""
TEXTBOOK = """
class RMSNorm(nn.Module):
    def forward(self, h):
        dtype = h.dtype
        h = h.to(torch.float32)
        variance = h.pow(2).mean(-1, keepdim=True)
        h = h * torch.rsqrt(variance + self.epsilon)
        return self.scale * h.to(dtype)

class Rotary(nn.Module):
    def __init__(self, dim, theta=10000.0):
        super().__init__()
        self.register_buffer("inv", 1.0 / (theta ** (torch.arange(0, dim, 2).float() / dim)))

    def forward(self, x):
        t = torch.arange(x.size(2), device=x.device).float()
        freqs = torch.outer(t, self.inv)
        cos, sin = freqs.cos()[None, None], freqs.sin()[None, None]
        x1, x2 = x.chunk(2, dim=-1)
        return torch.cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin], dim=-1)

class SwiGLU(nn.Module):
    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * self.w3(x))

class Attention(nn.Module):
    def forward(self, x):
        B, T, C = x.shape
        q = self.wq(x).view(B, T, self.n_head, -1).transpose(1, 2)
        k = self.wk(x).view(B, T, self.n_head, -1).transpose(1, 2)
        v = self.wv(x).view(B, T, self.n_head, -1).transpose(1, 2)
        q, k = self.rotary(q), self.rotary(k)
        att = (q @ k.transpose(-2, -1)) / math.sqrt(k.size(-1))
        att = att.masked_fill(self.future[:T, :T], float("-inf")).softmax(dim=-1)
        return self.wo((att @ v).transpose(1, 2).reshape(B, T, C))

def train(model, ctx):
    opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step, (x, y) in enumerate(ctx["train_stream"]):
        loss = F.cross_entropy(model(x).flatten(0, 1), y.flatten())
        opt.zero_grad()
        loss.backward()
        opt.step()
        ctx["telemetry"].report(loss=loss.item(), step=step)
"""


def invented(seed, lines=40):
    """A function of random tensor steps, unlike that of any other seed."""
    rng, names, body = random.Random(seed), ["x", "y"], []
    forms = ["{} * f({})", "{}.g({}, 1)", "{}[:, 0] - {}", "{} @ {}.h(2, 3)", "k({}, dim={} / 2)"]
    for number in range(lines):
        body.append(f"    v{number} = " + rng.choice(forms).format(*rng.sample(names[-4:], 2)))
        names.append(f"v{number}")
    return "\n".join([f"\ndef invented_{seed}(x, y):", *body, f"    return {names[-1]}\n"])
