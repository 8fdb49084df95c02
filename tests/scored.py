"""Scores made up for tests, so that every mean can be checked by hand."""

from fedlv.measures.scores import ScanScore, StructureScore


def beat(subject, *, model="personalized", edv=100, esv=50, dice=0.9, rv=False, also=()):
    """ED and ES of a subject whose labels give 100 and 50 ml. A volume of 0 is a miss.

    The model knows the cavity, the right ventricle (labelled if `rv`) and the labelled structures in `also`.
    """
    scores = []
    for phase, ml, reference_ml in (("ED", edv, 100), ("ES", esv, 50)):
        overlap, distance = (dice, 2.0) if ml else (0.0, None)
        part = StructureScore(
            dice=overlap, hd95_mm=distance, oracle_dice=dice, ml=ml, reference_ml=reference_ml
        )
        structures = dict.fromkeys(["lv", *also], part) | {"rv": part if rv else StructureScore(ml=ml)}
        scores.append(ScanScore(model, subject, phase, structures))
    return scores
