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
        max_obstacle_height: 2.0
        observation_sources: in_view remembered ring
        in_view:  # with several cameras, one such source for each: /ovmono3d/front/obstacles
          topic: /ovmono3d/obstacles
          data_type: PointCloud2
          sensor_frame: base_link  # ranges are measured from here
          marking: true
          clearing: false
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
        remembered:  # the object map, so that what has left the view stays marked
          topic: /ovmono3d/map_obstacles
          data_type: PointCloud2
          sensor_frame: base_link
          marking: true
          clearing: false
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
        ring:  # wipes this layer before each marking. One for each camera, in case one stops
          topic: /ovmono3d/clearing
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -25.0
          max_obstacle_height: 25.0
          raytrace_max_range: 8.0
