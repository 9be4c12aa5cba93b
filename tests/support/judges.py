"""Graders for a FakeReward that suit a random model's text."""

from qgre.domain.records import Grade


def constant(score):
    return lambda answer: Grade(score, {"q": score})


def chance(answer):
    return constant(float(sum(answer.token_ids) % 2))(answer)


def halves(first, second):
    """Two qualities with these scores, each with half of the text."""

    def judge(answer):
        middle = len(answer.text) // 2
        spans = {"first": ((0, middle),), "second": ((middle, len(answer.text)),)}
        return Grade((first + second) / 2, {"first": first, "second": second}, spans)

    return judge
