"""Messages in and out of NVFlare's Shareable."""

from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.shareable import Shareable

from fedlv.protocol.message import Message

ALIVE_TOPIC = "fedlv.alive"
_FIELDS, _ARRAYS = "fedlv", "arrays"


def pack_order(message: Message) -> Shareable:
    """The global weights, with the order in their meta."""
    return DXO(DataKind.WEIGHTS, data=message.arrays, meta={_FIELDS: message.fields}).to_shareable()


def pack_report(message: Message) -> Shareable:
    """Only an update is of a kind that a site's privacy filters touch: they would corrupt a histogram."""
    if not message.is_update:
        return DXO(
            DataKind.APP_DEFINED, data={_FIELDS: message.fields, _ARRAYS: message.arrays}
        ).to_shareable()
    meta = {_FIELDS: message.fields, MetaKey.NUM_STEPS_CURRENT_ROUND: message.fields["report"]["steps"]}
    return DXO(DataKind.WEIGHT_DIFF, data=message.arrays, meta=meta).to_shareable()


def unpack(shareable: Shareable) -> Message:
    """The reverse of both. Whatever is not a message of this protocol comes out as an empty one."""
    try:
        content = from_shareable(shareable)
        if content.data_kind == DataKind.APP_DEFINED:
            return Message(dict(content.data[_FIELDS]), dict(content.data[_ARRAYS]))
        return Message(
            dict(content.meta[_FIELDS]), dict(content.data), content.data_kind == DataKind.WEIGHT_DIFF
        )
    except (KeyError, TypeError, ValueError):
        return Message({})
