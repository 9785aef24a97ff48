# A fixed camera on a pole. `mode:=roadside` loads this, then your params_file, then your arguments:
#   ros2 launch ovmono3d detect.launch.py image:=/camera/image_raw mode:=roadside \
#     camera_height:=7.0 camera_pitch_deg:=12.3
# The mount is left out, as no value would be right: give it, or the file from `ovmono3d calibrate`.
/**/ovmono3d:
  ros__parameters:
    mode: roadside
    prompts: [car, van, truck, bus, cyclist, pedestrian]
    site_frame: site
