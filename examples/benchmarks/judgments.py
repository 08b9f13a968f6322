"""Synthetic judgment texts, which stand in for the real ones because those hold personal data."""

import numpy as np

# For each factor: ways to say that it holds, and near misses that say that it does not.
PHRASES = [
    (
        [
            "已退赔被害人全部损失",
            "赃物已追回并发还失主",
            "家属代为赔偿了经济损失",
            "主动退还了所盗财物",
        ],
        ["赃物未能追回", "至今未赔偿被害人损失"],
    ),
    (
        ["到案后如实供述犯罪事实", "当庭自愿认罪", "认罪态度较好", "对指控的事实供认不讳"],
        ["到案后拒不供述犯罪事实", "当庭翻供"],
    ),
    (
        ["主动到公安机关投案", "案发后自动投案", "具有自首情节", "在亲属陪同下向派出所投案"],
        ["被公安机关抓获归案", "不构成自首"],
    ),
    (
        ["曾因盗窃被判处有期徒刑", "刑满释放后五年内再犯", "系累犯", "有犯罪前科"],
        ["系初犯", "无犯罪前科"],
    ),
    (["作案时未满十八周岁", "系未成年人", "犯罪时年仅十七岁"], ["作案时已满十八周岁", "系成年人"]),
    (
        ["取得了被害人的谅解", "被害人出具了谅解书", "失主表示不再追究"],
        ["未取得被害人谅解", "被害人要求从严处理"],
    ),
    (
        ["携带匕首实施盗窃", "使用撬棍撬开门锁", "用事先准备的工具作案"],
        ["未使用任何工具", "徒手作案"],
    ),
    (["潜入被害人家中行窃", "入户盗窃", "翻窗进入他人住宅"], ["在路边实施盗窃", "不属于入户盗窃"]),
    (
        ["在公交车上扒窃", "从被害人衣袋中窃取钱包", "在集市上扒窃手机"],
        ["趁无人之机盗走财物", "不属于扒窃"],
    ),
]
OPENINGS = ["被告人", "经查被告人", "本院认为被告人", "公诉机关指控被告人", "辩护人提出被告人"]
FILLERS = [
    "本案现已审理终结",
    "上述事实有证人证言证实",
    "本院依法公开开庭审理了本案",
    "指控的罪名成立",
    "有现场勘验笔录在卷佐证",
]


def write_judgments(factors, seed):
    """Return a text for each row of factors. One true factor in twenty goes unmentioned."""
    rng, texts = np.random.default_rng(seed), []
    for row in factors:
        sentences = list(rng.choice(FILLERS, 2, replace=False))
        for holds, (affirming, denying) in zip(row, PHRASES, strict=True):
            if rng.random() < (0.95 if holds else 0.3):
                sentences.append(rng.choice(OPENINGS) + rng.choice(affirming if holds else denying))
        texts.append("".join(f"{sentence}。" for sentence in rng.permutation(sentences)))
    return texts
