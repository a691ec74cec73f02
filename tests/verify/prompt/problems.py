"""Problem statements in the forms that people paste, each with a right reply and an edit that makes it wrong."""

from textwrap import dedent

from tests.verify.prompt.everyday import fenced


def solution(signature, body=""):
    lines = "".join(f"        {line}\n" for line in dedent(body).strip("\n").split("\n"))
    return f"class Solution:\n    def {signature}:\n{lines}"


def statement(task, *examples, stub=None):
    shown = "".join(f"Example {n}:\n\nInput: {i}\nOutput: {o}\n\n" for n, (i, o) in enumerate(examples, 1))
    return f"{task}\n\n{shown}Constraints:\n\n1 <= n <= 10^4\n\n" + (fenced(solution(stub)) if stub else "")


PAIR = "pair(self, nums: List[int], target: int) -> List[int]"
PAIR_BODY = "return next([j, i] for i, j in combinations(range(len(nums)), 2) if nums[i] + nums[j] == target)"
PAIR_TASK = "Given nums, return the indices of the two that add up to target. You can return the answer in any order."
PAIR_EXAMPLES = [("nums = [4,1,9,6], target = 10", "[0,3]"), ("nums = [5,3], target = 8", "[0,1]")]
DEPTH = "depth(self, root: Optional[TreeNode]) -> int"
DEPTH_BODY = "return 1 + max(self.depth(root.left), self.depth(root.right)) if root else 0"
MIRROR = """
def mirror(root):
    if root:
        root.left, root.right = mirror(root.right), mirror(root.left)
    return root
"""
REVERSE_BODY = """
done = None
while head:
    head.next, done, head = done, head, head.next
return done
"""
OWN_NODE = "class ListNode:\n    def __init__(self, value):\n        self.value, self.next = value, None\n\n"
MERGE_BODY = """
values = []
for node in lists:
    while node:
        values.append(node.val)
        node = node.next
return reduce(lambda rest, value: ListNode(value, rest), sorted(values, reverse=True), None)
"""
ANCESTOR = "meet(self, root: 'TreeNode', p: 'TreeNode', q: 'TreeNode') -> 'TreeNode'"
ANCESTOR_BODY = """
if root is None or root is p or root is q:
    return root
left, right = self.meet(root.left, p, q), self.meet(root.right, p, q)
return root if left and right else left or right
"""
GROUP_BODY = """
groups = collections.defaultdict(list)
for word in words:
    groups["".join(sorted(word))].append(word)
return groups.values()
"""
CACHE_TASK = """Design a cache that forgets the key that was used least recently.

Example 1:

Input
["LRUCache", "put", "put", "get", "put", "get"]
[[2], [1, 10], [2, 20], [1], [3, 30], [2]]
Output
[null, null, null, 10, null, -1]

Explanation
LRUCache cache = new LRUCache(2);
"""
CACHE_STUB = """
class LRUCache:

    def __init__(self, capacity: int):


    def get(self, key: int) -> int:


    def put(self, key: int, value: int) -> None:

"""
CACHE = """
class LRUCache:
    def __init__(self, capacity):
        self.capacity, self.items = capacity, OrderedDict()

    def get(self, key):
        if key in self.items:
            self.items.move_to_end(key)
        return self.items.get(key, -1)

    def put(self, key, value):
        self.items[key] = value
        if len(self.items) > self.capacity:
            return self.items.popitem(last=False)
"""
MARKDOWN = """Given a `grid`, return whether it has an empty cell.

**Example 1:**

> **Input:** grid = [
>   ["a", null],
>   ["b", "c"]]
> **Output:** true
> **Explanation:** The second cell is empty.
"""
FENCED = """Return the sum of `a` and `b`.

### Example 1
```
Input: a = 2, b = 3
Output: 5
Explanation: 2 + 3 = 5.
```
"""
WRONG_ANSWER = """Fix my solution.

```python
class Solution:
    def add(self, a, b):
        return a - b
```

Input
a =
2
b =
3
Output
-1
Expected
5
"""
ADD = solution("add(self, a, b)", "return a + b")

CALLS = {
    "a stub": (statement(PAIR_TASK, *PAIR_EXAMPLES, stub=PAIR), solution(PAIR, PAIR_BODY), "==", "<="),
    "no stub": (statement(PAIR_TASK, *PAIR_EXAMPLES), solution(PAIR, PAIR_BODY), "==", "<="),
    "a plain function, with its parameters turned round": (
        statement(PAIR_TASK, *PAIR_EXAMPLES),
        f"def pair(target, nums):\n    {PAIR_BODY}\n\nprint(pair(3, [1, 2]))",
        *("== target", "<= target"),
    ),
    "a tree": (
        statement("Return the depth.", ("root = [1,null,2,3,null,4]", "4"), ("root = []", "0"), stub=DEPTH),
        solution(DEPTH, DEPTH_BODY),
        *("max(", "min("),
    ),
    "a tree, with no annotations": (
        statement("Return its mirror image.", ("root = [1,2,3,4]", "[1,3,2,null,null,null,4]"), ("root = []", "[]")),
        MIRROR,
        *("root.left, root.right =", "root.right, root.left ="),
    ),
    "nodes given by their values": (
        statement("Return the lowest common ancestor.", ("root = [1,2,3,4,5], p = 4, q = 5", "2"), stub=ANCESTOR),
        solution(ANCESTOR, ANCESTOR_BODY),
        *("left and right", "left or right"),
    ),
    "a linked list": (
        statement("Given a list, reverse it.", ("head = [1,2,3]", "[3,2,1]"), ("head = []", "[]")),
        solution("reverse(self, head: Optional[ListNode]) -> Optional[ListNode]", REVERSE_BODY),
        *("return done", "return done and done.next"),
    ),
    "the reply's own node": (
        statement("Given a list, reverse it.", ("head = [1,2,3]", "[3,2,1]")),
        OWN_NODE + solution("reverse(self, head)", REVERSE_BODY),
        *("return done", "done.next.next = done; return done"),
    ),
    "lists of linked lists": (
        statement("Merge them and return it.", ("lists = [[1,4],[2],[]]", "[1,2,4]"), ("lists = [[]]", "[]")),
        solution("merge(self, lists: List[Optional[ListNode]]) -> Optional[ListNode]", MERGE_BODY),
        *("reverse=True", "reverse=False"),
    ),
    "in place": (
        statement(
            "Given nums, rotate it.",
            ("nums = [1,2,3], k = 1", "[3,1,2]"),
            stub="rotate(self, nums: List[int], k: int) -> None",
        ),
        solution("rotate(self, nums, k)", "nums[:] = nums[-k:] + nums[:-k]"),
        *("nums[:] =", "return"),
    ),
    "groups in any order": (
        statement("Given words, group the anagrams, in any order.", ('words = ["no","a","on"]', '[["a"],["on","no"]]')),
        solution("group(self, words)", GROUP_BODY),
        *("sorted(word)", "word"),
    ),
    "permutations in any order": (
        statement("Return all the permutations, in any order.", ("nums = [1,2]", "[[2,1],[1,2]]")),
        solution("permute(self, nums)", "return [list(each) for each in permutations(nums)]"),
        *("list(each)", "sorted(each)"),
    ),
    "a stated tolerance": (
        statement("Return the root. Answers within 10^-3 are accepted.", ("x = 2", "1.41421")),
        solution("root(self, x)", "return round(sqrt(x), 3)"),
        *(", 3)", ", 1)"),
    ),
    "a rounded float": (
        statement("Return the mean.", ("nums = [1,1,2]", "1.33333")),
        solution("mean(self, nums)", "return sum(nums) / len(nums)"),
        *("/", "//"),
    ),
    "design": (CACHE_TASK, CACHE, "last=False", "last=True"),
    "design, with its stub": (CACHE_TASK + fenced(CACHE_STUB), CACHE, "last=False", "last=True"),
    "markdown": (MARKDOWN, "def has_gap(grid):\n    return any(None in row for row in grid)", "any(", "all("),
    "fenced": (FENCED, ADD, "+", "*"),
    "a judge's report": (WRONG_ANSWER, ADD, "+", "-"),
    "on one line": ("Write a function that adds.\nInput: 2, 3 -> Output: 5", "def f(a, b): return a + b", "+", "*"),
    "a helper": (
        'Write a function that shouts.\n\nInput: "hi"\nOutput: "HI!"\n\nThanks!',
        "def loud(text):\n    return text.upper()\n\ndef shout(text):\n    return loud(text) + '!'",
        *("upper", "lower"),
    ),
}

SUM = "n = int(input())\nprint(sum(map(int, input().split())))"
FORMAT = "The first line contains n. The second line contains n integers."
CONTESTS = {
    "headed blocks": (
        f"Print the sum.\n\n## Input\n{FORMAT}\n\n## Output\nOne integer.\n\n"
        "## Sample Input 1\n```\n3\n1 2 4\n```\n\n## Sample Output 1\n```\n7\n```\n1 + 2 + 4 = 7."
    ),
    "a pasted page": (
        f"A. Apples\ninput\nstandard input\noutput\nstandard output\nAnn has n baskets. What is the total?\n\n"
        f"Input\n{FORMAT}\n\nOutput\nPrint the total.\n\nExamples\nInputCopy\n3\n1 2 4\nOutputCopy\n7\n"
        "InputCopy\n1\n0\nOutputCopy\n0\nNote\nIn the first example there are 7."
    ),
    "dashes": (
        f"Ann has baskets.\n\n-----Input-----\n{FORMAT}\n\n-----Output-----\nThe total.\n\n"
        "-----Examples-----\nInput\n3\n1 2 4\n\nOutput\n7\n\nSolve it in Python."
    ),
    "plain": "Write a program that reads a count and sums the numbers.\n\nInput:\n3\n1 2 4\nOutput:\n7",
}
