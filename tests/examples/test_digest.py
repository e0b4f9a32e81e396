import pytest

from examples.digest import Comment, Edit, app, commented, edited, index, mails


@pytest.fixture
def cloud(local_cloud, faults):
    mails.clear()
    index.clear()
    return local_cloud(app, faults=faults)


def test_each_comment_is_in_exactly_one_of_its_users_digests(cloud):
    comments = [Comment(user="ada" if number % 4 else "bob", text=f"{number:02}") for number in range(32)]
    for comment in comments:
        commented.publish(comment)
        cloud.advance("1m")
    cloud.advance("1d")

    mailed = sorted((user, text) for user, texts in mails.values() for text in texts)
    assert mailed == sorted((comment.user, comment.text) for comment in comments)
    assert sorted((user, len(texts)) for user, texts in mails.values()) == [
        ("ada", 4),
        ("ada", 10),
        ("ada", 10),
        ("bob", 8),
    ]


def test_a_burst_of_edits_is_indexed_once_with_its_last_text(cloud):
    for number in range(8):
        edited.publish(Edit(document="plan", text=f"draft {number}"))
        cloud.advance("10s")
    cloud.advance("1d")
    assert (index, len(list(app.runs.list("reindex")))) == ({"plan": "draft 7"}, 1)
