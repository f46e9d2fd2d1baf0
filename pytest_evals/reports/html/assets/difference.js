// A token is a Chinese or Japanese character, a word or number, a run of spaces, or any other sign.
const TOKEN =
  /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|\d+(?:[.,]\d+)+|(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}])[\p{L}\p{M}\p{N}])+|\s+|[^]/gu;
const LARGEST_ALIGNMENT = 9_000_000;
const isSpace = (token) => !token.trim();

// Two texts as lists of nodes, with what only the left has in `del` and only the right in `ins`.
// With `finding`, the left is marked the other way round: what it shares is in `mark`.
function markDifferences(left, right, finding = false) {
  const sides = [left, right].map((text) => text.match(TOKEN) ?? []);
  const words = sides.map((tokens) => tokens.filter((token) => !isSpace(token)));
  // Spacing is marked only where it is the whole difference.
  const spacing = words[0].join(" ") === words[1].join(" ");
  const shared = sharedTokens(...(spacing ? sides : words));
  if (finding) shared[0] = shared[0].map((flag) => 1 - flag);
  const tags = [finding ? "mark" : "del", "ins"];
  return tags.map((tag, side) => markedNodes(sides[side], shared[side], spacing, tag));
}

// For each side, a flag for each token that is in the longest common subsequence.
function sharedTokens(a, b) {
  const [inA, inB] = [new Uint8Array(a.length), new Uint8Array(b.length)];
  let [start, endA, endB] = [0, a.length, b.length];
  for (; start < endA && start < endB && a[start] === b[start]; start++) inA[start] = inB[start] = 1;
  while (endA > start && endB > start && a[endA - 1] === b[endB - 1]) inA[--endA] = inB[--endB] = 1;
  const [middleA, middleB] = [a.slice(start, endA), b.slice(start, endB)];
  const match = middleA.length * middleB.length > LARGEST_ALIGNMENT ? matchUnordered : align;
  match(middleA, middleB, inA.subarray(start), inB.subarray(start));
  return [inA, inB];
}

function align(a, b, inA, inB) {
  const width = b.length + 1;
  const longest = new Uint16Array((a.length + 1) * width);
  for (let i = 0; i < a.length; i++) {
    for (let j = 0, at = (i + 1) * width + 1; j < b.length; j++, at++) {
      longest[at] =
        a[i] === b[j] ? longest[at - width - 1] + 1 : Math.max(longest[at - width], longest[at - 1]);
    }
  }
  // From the end, since that is where an answer tends to be.
  for (let i = a.length, j = b.length; i && j; ) {
    if (a[i - 1] === b[j - 1]) inA[--i] = inB[--j] = 1;
    else if (longest[(i - 1) * width + j] >= longest[i * width + j - 1]) i--;
    else j--;
  }
}

// Aligning takes quadratic time, so very long texts are compared as bags of words.
function matchUnordered(a, b, inA, inB) {
  const places = Map.groupBy(b.keys(), (place) => b[place]);
  for (let i = a.length - 1; i >= 0; i--) {
    const j = places.get(a[i])?.pop();
    if (j !== undefined) inA[i] = inB[j] = 1;
  }
}

function markedNodes(tokens, shared, spacing, tag) {
  const runs = [];
  let place = 0;
  for (const token of tokens) {
    const between = !spacing && isSpace(token);
    const differs = between ? shared[place - 1] === 0 && shared[place] === 0 : !shared[place++];
    if (runs.at(-1)?.differs === differs) runs.at(-1).text += token;
    else runs.push({ differs, text: token });
  }
  return runs.map(({ differs, text }) => (differs ? element(tag, {}, text) : text));
}
