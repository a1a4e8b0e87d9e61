"""The parts that every model has, in their usual spellings. They are no evidence of copying.

The text is only ever hashed, so only the shape of each computation matters. Its last three
functions are from an earlier reference, which miners may still build on.
"""

STANDARD_PARTS = b"""
def rms_norms(self, x):
    a = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.weight
    b = self.weight * x / torch.sqrt(torch.mean(x**2, dim=-1, keepdim=True) + self.eps)
    c = self.weight * (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + self.eps)).type_as(x)
    wide = x.float()
    power = wide.pow(2).mean(dim=-1, keepdim=True)
    return self.weight * (wide * torch.rsqrt(power + self.eps)).to(x.dtype)

def rms_norm_in_steps(self, x):
    power = x.pow(2).mean(-1, keepdim=True)
    x = x * torch.rsqrt(power + self.eps)
    return self.weight * x.to(self.dtype), self.weight * x

def layer_norm(self, x):
    mean, spread = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, unbiased=False)
    return self.weight * (x - mean) / torch.sqrt(spread + self.eps) + self.bias

def rope_tables(dim, length, base, device):
    rates = 1.0 / (base ** (torch.arange(0, dim, 2).float() / dim))
    angles = torch.outer(torch.arange(length, device=device).float(), rates)
    both = torch.cat((angles, angles), dim=-1)
    return both.cos(), both.sin(), torch.polar(torch.ones_like(angles), angles)

def rope_halves(x):
    low = x[..., : x.shape[-1] // 2]
    high = x[..., x.shape[-1] // 2 :]
    return torch.cat((-high, low), dim=-1)

def rope_chunks(x, cos, sin):
    low, high = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-high, low), dim=-1) * sin

def rope_pairs(x, cos, sin):
    even = x[..., 0::2]
    odd = x[..., 1::2]
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), dim=-1).flatten(-2)

def rope_complex(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns).flatten(3).type_as(x)

def rope_apply(q, k, cos, sin):
    return q * cos + turn(q) * sin, k * cos + turn(k) * sin

def gated_mlps(self, x):
    gate, up = self.both(x).chunk(2, dim=-1)
    return self.down(F.silu(gate) * up), self.down(F.silu(self.gate(x)) * self.up(x))

def share_heads(x, copies):
    b, h, t, d = x.shape
    return x[:, :, None, :, :].expand(b, h, copies, t, d).reshape(b, h * copies, t, d)

def attention_by_hand(self, x, mask):
    b, t, d = x.shape
    q = self.q(x).view(b, t, self.heads, self.size).transpose(1, 2)
    k = self.k(x).view(b, t, self.heads, self.size).transpose(1, 2)
    v = self.v(x).view(b, t, self.heads, self.size).transpose(1, 2)
    scores = q @ k.transpose(-2, -1) / math.sqrt(self.size)
    scores = scores.masked_fill(self.mask[:, :, :t, :t] == 0, float("-inf"))
    weights = F.softmax(scores, dim=-1)
    a = self.out((weights @ v).transpose(1, 2).contiguous().view(b, t, d))
    scores = torch.matmul(q, k.transpose(2, 3)) * self.scale + mask
    weights = F.softmax(scores, dim=-1, dtype=torch.float32).to(q.dtype)
    return self.out(torch.matmul(weights, v).transpose(1, 2).reshape(b, t, d))

def attention_with_rope(self, x, cos, sin):
    b, t, d = x.shape
    q = self.q(x).view(b, t, self.heads, self.size).transpose(1, 2)
    k = self.k(x).view(b, t, self.heads, self.size).transpose(1, 2)
    v = self.v(x).view(b, t, self.heads, self.size).transpose(1, 2)
    q, k = rope(q, k, cos, sin)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return self.out(y.transpose(1, 2).contiguous().view(b, t, d))

def attention_fused(self, x):
    b, t, d = x.size()
    q, k, v = self.qkv(x).split(self.width, dim=2)
    q = q.view(b, t, self.heads, d // self.heads).transpose(1, 2)
    k = k.view(b, t, self.heads, d // self.heads).transpose(1, 2)
    v = v.view(b, t, self.heads, d // self.heads).transpose(1, 2)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return self.out(y.transpose(1, 2).contiguous().view(b, t, d))

def reference_attention_with_qk_norm(self, x, positions, mask):
    heads = self.qkv(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
    qk, v = heads.split([self.query_heads + self.kv_heads, self.kv_heads], dim=1)
    q, k = rotate(qk, positions).split([self.query_heads, self.kv_heads], dim=1)
    q, k = self.q_norm(q), self.k_norm(k)
    group = self.query_heads // self.kv_heads
    k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
    if positions is None or mask is None:
        mixed = sliding_window_attention(q, k, v, self.window)
    else:
        mask = mask & (positions[:, :, None] - positions[:, None] < self.window)
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None])
    return self.out(mixed.transpose(1, 2).flatten(2))

def squared_relu(self, x):
    return self.down(F.relu(self.up(x)).square()), self.down(F.relu(self.up(x)) ** 2)

def soft_cap(self, ids, packing):
    x = self.embedding(ids)
    return 30 * torch.tanh(F.linear(self.norm(x), self.embedding.weight) / 30)

def decoder(self, ids):
    x = self.tokens(ids) + self.places(torch.arange(ids.size(1), device=ids.device))
    x = x + self.attention(self.first_norm(x))
    x = x + self.mlp(self.second_norm(x))
    return self.head(self.norm(x))

def newton_schulz(gradient, steps, a, b, c):
    x = gradient.bfloat16()
    x = x / (x.norm() + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x

def cosine_rate(step, warmup, steps, peak, floor):
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / max(1, steps - warmup)
    return floor + 0.5 * (1 + math.cos(math.pi * done)) * (peak - floor)

def train(model, ctx):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
    for step in range(ctx["max_train_steps"]):
        ids, labels = ctx["train_stream"].next_batch()
        logits = model(ids)
        loss = F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1))
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        ctx["telemetry"].report(loss=loss.item(), step=step)
    return {"loss": loss.item()}

def forward(self, ids, *packing):
    x = self.embedding(ids)
    for block in self.blocks:
        x = block(x, *packing)
    return F.linear(self.norm(x), self.embedding.weight)

def lr_scale(ctx):
    stream, max_steps = ctx["train_stream"], ctx["max_train_steps"]
    spent = max(
        stream.batches_yielded / max_steps,
        stream.spend_fraction,
        stream.wall_s() / (3600 * ctx["train_hours_cap"]),
    )
    warmup = stream.batches_yielded / min(MAX_WARMUP_STEPS, max_steps / 10)
    decay = max(FINAL_LR_SCALE, (1 - spent) / DECAY_FRACTION)
    return min(warmup, 1.0, decay)

def train(model, ctx):
    from prismlib.flops import BudgetExhausted
    stream, telemetry = ctx["train_stream"], ctx["telemetry"]
    device = torch.device(ctx["device"])
    model.to(device).train()
    peak_lr = LR_TIMES_WIDTH / model.geometry.d_model
    matrices = [p for p in model.parameters() if p.dim() > 1]
    vectors = [p for p in model.parameters() if p.dim() <= 1]
    optimizer = torch.optim.AdamW(
        [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}],
        betas=(0.9, 0.95),
        weight_decay=WEIGHT_DECAY,
        fused=True,
    )
    metrics = {"peak_lr": peak_lr}
    while True:
        try:
            ids, labels = stream.next_batch()
        except BudgetExhausted:
            return metrics
        with torch.autocast(device.type, dtype=torch.bfloat16, enabled=device.type == "cuda"):
            logits = model(ids.to(device))
            loss = F.cross_entropy(logits.flatten(0, 1), labels.to(device).flatten())
        nats = loss.item()
        if not math.isfinite(nats):
            telemetry.finish_evaluation()
        loss.backward()
        grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM).item()
        lr = peak_lr * lr_scale(ctx)
        for group in optimizer.param_groups:
            group["lr"] = lr
        optimizer.step()
        optimizer.zero_grad()
        telemetry.report(loss=nats, step=stream.batches_yielded, grad_norm=grad_norm)
        metrics.update(steps=stream.batches_yielded, final_loss=nats, final_lr=lr)
"""
