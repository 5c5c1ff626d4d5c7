from hypothesis import given
from hypothesis import strategies as st
from support.recordings import ROS2, create_message, create_tf

from mcl_py.geometry import Pose
from mcl_py.sources.messages.message_types import TF_TYPES
from mcl_py.sources.messages.parsing import transforms_from_message
from mcl_py.sources.messages.tf_decoder import TfDecoder

frames = st.text("ab/é", max_size=9)
edge_lists = st.lists(st.tuples(frames, frames), max_size=3)


@given(st.lists(edge_lists, min_size=1, max_size=3), st.floats(-3, 3), st.booleans())
def test_cached_layouts_give_the_general_decoders_result(publishers, value, is_little_endian):
    decoded = []

    def decode_message(data):
        decoded.append(data)
        return ROS2.deserialize_cdr(data, TF_TYPES[0])

    decoder = TfDecoder(decode_message)
    for seconds in (0.1, 1.2, 2.3):
        for edges in publishers:
            pose = Pose(value, seconds, value + seconds)
            transforms = [create_tf(seconds, *edge, pose, roll=0.1, pitch=0.2).transforms[0] for edge in edges]
            msg = create_message("tf2_msgs/TFMessage", transforms)
            data = bytes(ROS2.serialize_cdr(msg, TF_TYPES[0], little_endian=is_little_endian))
            assert decoder.decode_transforms(data) == transforms_from_message(msg)
    assert len(decoded) <= len(publishers) or not is_little_endian
