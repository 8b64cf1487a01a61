"""A diagram for each method, as SVG. A box's colour says which slot it fills."""

from html import escape
from itertools import chain, pairwise, product

#: Fill and outline: data, where groups come from, copies, and what a step minimises.
KINDS = {
    "d": ("#F2F2F2", "#777777"),
    "g": ("#F6E3EE", "#AA3377"),
    "c": ("#DDF3EC", "#009E73"),
    "o": ("#DFEEF8", "#0072B2"),
}
WIDTH, HEIGHT, GAP = 148, 52, 26
#: Each diagram is a list of columns, and each column a list of boxes: "kind text".
#: Every box leads to every box in the next column, unless that begins with "+". A "/"
#: breaks a line.
DIAGRAMS = {
    "erm": [["d Examples/with labels"], ["o Mean loss"], ["d Classifier"]],
    "balanced": [
        ["g Labelled/groups"],
        ["g Draw equally/from each"],
        ["o Mean loss"],
        ["d Classifier"],
    ],
    "subg": [
        ["g Labelled/groups"],
        ["g Cut each to the/smallest, once"],
        ["o Mean loss"],
        ["d Classifier"],
    ],
    "group-dro": [
        ["g Labelled/groups"],
        ["o A loss for/each group"],
        ["o More weight to/the highest"],
        ["d Classifier"],
    ],
    "sgdro": [
        ["g Labelled/groups"],
        ["o Highest subgroup/of class 1", "o Highest subgroup/of class 2"],
        ["o Mean over/the classes"],
        ["d Classifier"],
    ],
    "dfr": [
        ["d Examples/with labels"],
        ["o ERM"],
        ["d Its frozen/features", "+g Balanced/validation groups"],
        ["o A new/last layer"],
    ],
    "irm": [
        ["g Subgroups as/environments"],
        ["o Mean loss", "o Penalty if the best/scale differs"],
        ["d Classifier"],
    ],
    "cdat": [
        ["g Labelled/groups"],
        ["d Features"],
        ["o Predict/the class", "o Foil a guesser/of the subgroup"],
        ["d Classifier"],
    ],
    "camel": [
        ["g An example/and its group"],
        ["d The original", "c Its translation to/every subgroup"],
        ["d One classifier/predicts for all"],
        ["o SGDRO, on/the original", "o Consistency,/across them all"],
    ],
    "tofu": [
        ["d A source with/two environments"],
        ["g S.1, S.2: mistakes/across them"],
        ["g S.3: embed what/sets those apart", "+d The target's/examples"],
        ["g T.1: cluster/each class"],
        ["o T.2: train for the/worst cluster"],
    ],
    "tofu-camel": [
        ["d A source, and/the target"],
        ["g TOFU's clusters,/shared by classes"],
        ["c Translate/between clusters"],
        ["o SGDRO and/consistency"],
    ],
    "reuse": [
        ["d A source with/two environments"],
        ["o A stable model:/PI, DANN or MMD"],
        ["d Reuse: freeze/its encoder", "d Fine-tune:/keep training it"],
        ["o Mean loss on/the target"],
    ],
    "multitask": [
        ["d The source", "d The target"],
        ["d One encoder"],
        ["o PI's loss on/the source", "o Mean loss on/the target"],
    ],
    "jtt": [
        ["o Brief ERM"],
        ["g Its mistakes"],
        ["o ERM, with those/repeated"],
        ["d Classifier"],
    ],
    "eiil": [
        ["o Brief ERM"],
        ["g The split where it/is least invariant"],
        ["o GroupDRO"],
        ["d Classifier"],
    ],
    "george": [
        ["o Brief ERM"],
        ["g Clusters of/its features"],
        ["o GroupDRO"],
        ["d Classifier"],
    ],
    "xrm": [
        ["o A twin on/one half", "o A twin on/the other"],
        ["g Where either/is wrong"],
        ["o GroupDRO"],
        ["d Classifier"],
    ],
    "lff": [
        ["o A network made/to be biased"],
        ["g Weights: what/it finds hard"],
        ["o Weighted loss"],
        ["d Classifier"],
    ],
    "m-ada": [
        ["d Examples/with labels"],
        ["c Pushed to be/hard and new"],
        ["o Loss on those, after/a step on real ones"],
        ["d Classifier"],
    ],
    "dg-mmld": [
        ["d Examples/with labels"],
        ["g Clusters/of style"],
        ["o Predict/the class", "o Foil a guesser/of the cluster"],
        ["d Classifier"],
    ],
}


def draw(columns: list[list[str]]) -> str:
    """Return the SVG of one diagram."""
    tallest = max(map(len, columns))
    width, height = len(columns) * (WIDTH + GAP) - GAP + 16, tallest * (HEIGHT + 14) + 2
    places = [
        [
            (
                8 + i * (WIDTH + GAP),
                (height - len(boxes) * (HEIGHT + 14)) / 2 + 7 + j * (HEIGHT + 14),
                box,
            )
            for j, box in enumerate(boxes)
        ]
        for i, boxes in enumerate(columns)
    ]
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="white"/>']
    for before, after in pairwise(places):
        for (x1, y1, _), (x2, y2, box) in product(before, after):
            if not box.startswith("+"):
                start, end = y1 + HEIGHT / 2, y2 + HEIGHT / 2
                ends = f'x1="{x1 + WIDTH}" y1="{start:g}" x2="{x2 - 1}" y2="{end:g}"'
                parts.append(f'<line {ends} stroke="#555" marker-end="url(#tip)"/>')
    for x, y, box in chain(*places):
        kind, _, text = box.removeprefix("+").partition(" ")
        fill, outline = KINDS[kind]
        size = f'x="{x}" y="{y:g}" width="{WIDTH}" height="{HEIGHT}" rx="6"'
        parts.append(f'<rect {size} fill="{fill}" stroke="{outline}"/>')
        lines = text.split("/")
        for number, line in enumerate(lines):
            down = y + HEIGHT / 2 + 5 + 18 * (number - (len(lines) - 1) / 2)
            parts.append(
                f'<text x="{x + WIDTH / 2:g}" y="{down:g}">{escape(line)}</text>'
            )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" font-family="Arial, sans-serif" '
            'font-size="14" text-anchor="middle" fill="#222">',
            '<marker id="tip" refX="7" refY="4" markerWidth="8" markerHeight="8" '
            'orient="auto"><path d="M0 0L8 4L0 8z" fill="#555"/></marker>',
            *parts,
            "</svg>\n",
        ]
    )
