"""A claim covers its cause. This keeps the claim files in line with that, after every change. Pure."""

from kbisect.board.snapshot import Board, claim_path


def settled(board: Board) -> dict[str, bytes | None]:
    """The oldest claim on a cause stays. Each other finding of the cause gets a cover from it."""
    files: dict[str, bytes | None] = {claim_path(name): None for name in board.covers}
    for lead in board.leads.values():
        claim = board.claims.get(lead.id)
        if claim and claim.is_live(board.now):
            for member in board.cause(lead).unfixed:
                own = board.claims.get(member.id)
                is_shared = own and own.is_related and own.is_live(board.now)
                if member.id != lead.id and not is_shared and member.id not in board.locks:
                    files[claim_path(member.id)] = claim.cover(lead.id).render(member)
    return files
