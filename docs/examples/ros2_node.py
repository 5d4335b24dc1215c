"""A ROS 2 node that labels each cloud on `points`, and publishes it on `labelled`."""

import array

import numpy as np
import rclpy
import unet  # written by `sparsebench deploy ... --output unet`
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2, PointField

TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], start=1))  # by PointField.datatype
LABELLED = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("label", "<i4")])
FIELDS = [
    PointField(name=name, offset=4 * i, datatype=PointField.INT32 if name == "label" else PointField.FLOAT32, count=1)
    for i, name in enumerate(LABELLED.names)
]


def points_of(message):
    """A structured array over the message's own bytes."""
    fields, order = [one for one in message.fields if one.count <= 1], ">" if message.is_bigendian else "<"
    layout = {
        "names": [one.name for one in fields],
        "formats": [order + TYPES[one.datatype] for one in fields],
        "offsets": [one.offset for one in fields],
        "itemsize": message.point_step,
    }
    shape, strides = (message.height, message.width), (message.row_step, message.point_step)
    return np.ndarray(shape, np.dtype(layout), message.data, strides=strides).reshape(-1)


class Labeller(Node):
    def __init__(self):
        super().__init__("labeller")
        self.model = unet.load()
        self.publisher = self.create_publisher(PointCloud2, "labelled", qos_profile_sensor_data)
        self.create_subscription(PointCloud2, "points", self.on_cloud, qos_profile_sensor_data)

    def on_cloud(self, message):
        points = points_of(message)
        try:
            labels = self.model(points)["labels"]
        except unet.CloudError as error:
            self.get_logger().warning(str(error))
            return
        labelled = np.rec.fromarrays([points["x"], points["y"], points["z"], labels], LABELLED)
        self.publisher.publish(
            PointCloud2(
                header=message.header,
                height=message.height,
                width=message.width,
                fields=FIELDS,
                is_bigendian=False,
                point_step=LABELLED.itemsize,
                row_step=LABELLED.itemsize * message.width,
                data=array.array("B", labelled.tobytes()),
                is_dense=message.is_dense,
            )
        )


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(Labeller())
