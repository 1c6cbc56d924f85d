"""A check, without any truth, that slots have bound to objects."""

import torch
from torch import Tensor

from lcm.distributed import Communicator
from lcm.perception.sprites import thresholds
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.credit import distance


@torch.no_grad()
def binding_failure(autoencoder: Autoencoder, images: Tensor, count: Tensor, comm: Communicator) -> str | None:
    """What is wrong with the slots of `images`, if anything. `count` [S] is the number of objects listed, or −1."""
    parts, batch = autoencoder.encode(images), autoencoder.preprocessor(images)
    drawn = autoencoder.render(parts.slots, parts.background, autoencoder.preprocessor.frame)
    alone = distance(batch.images, batch.backgrounds)
    foreground = alone > thresholds.FOREGROUND * autoencoder.preprocessor.contrast
    found, count = parts.slots.present.sum(1), count.to(drawn.device)
    tallies = [alone[foreground], distance(batch.images, drawn)[foreground], found, parts.trusted]
    tallies += [count[count >= 0], (found - count).abs()[count >= 0]]
    sums = comm.sum(torch.stack([tally.double().sum() for tally in tallies]))
    before, after, objects, trusted, listed, miscounted = sums.tolist()
    if not objects or not before:
        return "no object was found in the images"
    if 1 - after / before < thresholds.LEAST_EXPLAINED:
        return f"the slots draw only {max(0, 1 - after / before):.0%} of what stands out from the background"
    if trusted < thresholds.LEAST_TRUSTED * objects:
        return f"only {trusted / objects:.0%} of the slots hold something that is drawn well as one object"
    if listed and miscounted > thresholds.MOST_MISCOUNTED * listed:
        return f"the number of objects found is off by {miscounted / listed:.0%} of the number listed"
    return None
