"""A check, without any truth, that slots have bound to objects."""

import torch
from torch import Tensor

from lcm.distributed import Communicator
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.credit import distance

_LEAST_EXPLAINED = 0.5
_LEAST_TRUSTED = 0.4
_MOST_MISCOUNTED = 0.3


@torch.no_grad()
def binding_failure(autoencoder: Autoencoder, images: Tensor, count: Tensor, comm: Communicator) -> str | None:
    """`count` [S] is each scene's listed number of objects, or −1."""
    seen = autoencoder.see(images)
    view = autoencoder.preprocessor(images)
    drawn = autoencoder.picture(seen.percepts, seen.background, autoencoder.preprocessor.frame)
    alone = distance(view.images, view.backgrounds)
    foreground = alone > 0.25 * autoencoder.preprocessor.contrast
    found, count = seen.percepts.present.sum(1), count.to(drawn.device)
    tallies = [alone[foreground], distance(view.images, drawn)[foreground], found, seen.trusted]
    tallies += [count[count >= 0], (found - count).abs()[count >= 0]]
    sums = comm.sum(torch.stack([tally.double().sum() for tally in tallies]))
    before, after, objects, trusted, listed, miscounted = sums.tolist()
    if not objects or not before:
        return "no object was found in the images"
    if 1 - after / before < _LEAST_EXPLAINED:
        return f"the slots draw only {max(0, 1 - after / before):.0%} of what stands out from the background"
    if trusted < _LEAST_TRUSTED * objects:
        return f"only {trusted / objects:.0%} of the slots hold something that is drawn well as one object"
    if listed and miscounted > _MOST_MISCOUNTED * listed:
        return f"the number of objects found is off by {miscounted / listed:.0%} of the number listed"
    return None
