from glob import glob

from setuptools import setup

setup(
    name="hone_ros",
    version="0.1.0",
    description="Launch files that run Hone's jobs on a robot.",
    maintainer="Hone",
    maintainer_email="maintainers@example.com",
    packages=["hone_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/hone_ros"]),
        ("share/hone_ros", ["package.xml"]),
        ("share/hone_ros/launch", sorted(glob("launch/*.launch.py"))),
    ],
)
