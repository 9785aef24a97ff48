# Merge into your Nav2 parameters. The detector's boxes get a layer of their own, so that the laser,
# which may see under or over them, does not clear them. See docs/ros.md.
local_costmap:
  local_costmap:
    ros__parameters:
      # voxel_layer and inflation_layer are those of Nav2's stock nav2_params.yaml. If your list differs,
      # keep it, and add detections_layer before the inflation layer.
      plugins: [voxel_layer, detections_layer, inflation_layer]
      detections_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        enabled: true
        combination_method: 1  # maximum: never erases what another layer marked
        observation_sources: ovmono3d
        ovmono3d:
          topic: /ovmono3d/obstacles
          data_type: PointCloud2
          sensor_frame: camera_link  # your camera: the origin of ranges and of clearing rays
          marking: true
          clearing: true
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
          raytrace_max_range: 6.0
